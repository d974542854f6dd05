"""The user's code behind a run's classes and functions, as it is in memory.

A script or a notebook changes whenever its `rounds` do, so its file cannot stand for a class that
it defines. The class's own code can, with the functions and global values that this code names.
"""

import dis
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from torch import nn

from fedpipe.store.digest import json_digest
from fedpipe.training.runtime.identity import describe_value
from fedpipe.user_code.bytecode import code_digest, nested_code
from fedpipe.user_code.modules import is_user_file, is_user_source

# For each global value that a run's code has named: its text before that run, and after.
_around_last_run: dict[str, tuple[str | None, str | None]] = {}
_WRAPPERS = {
    partial: ("func", "args", "keywords"),
    MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    cached_property: ("func",),
}


class Definitions:
    """All that `objects` lead to. `modules` names the modules that it is from."""

    def __init__(self, objects: Iterable[Any]) -> None:
        self.modules: set[str] = set()
        self._code: dict[str, list[str]] = {}  # several for one name, such as <lambda>
        self.names_rounds = False  # as in `self.args.rounds`, for a schedule over them
        self._globals: dict[str, tuple[Mapping[str, Any], str]] = {}  # and classes' attributes
        self._assigned: set[str] = set()  # by the code itself, as a counter is
        pending, seen = list(objects), dict[int, Any]()
        while pending:
            if id(value := pending.pop()) not in seen:
                seen[id(value)] = value
                pending += self._visit(value)

    @contextmanager
    def digests(self, with_values: bool) -> Iterator[dict[str, str]]:
        """Yield a hash for each name. What a run does to a value, such as a log, is no edit."""
        values = {}
        for name, now in self._values().items() if with_values else ():
            before, after = _around_last_run.get(name, (now, now))
            values[name] = before if now == after else now
        code = {name: sorted(digests) for name, digests in self._code.items()}
        try:
            yield {name: json_digest(v)[:16] for name, v in sorted({**values, **code}.items())}
        finally:
            for name, after in self._values().items() if with_values else ():
                _around_last_run[name] = values.get(name), after

    def _values(self) -> dict[str, str | None]:
        return {
            qualified: describe_value(name, namespace.get(name))
            for qualified, (namespace, name) in self._globals.items()
            if qualified not in self._assigned
        }

    def _visit(self, value: Any) -> Iterable[Any]:
        """Note `value` if it is the user's, and return what it leads to."""
        if isinstance(value, FunctionType):
            return self._visit_function(value)
        if isinstance(value, type):
            return self._visit_class(value)
        if type(value) in _WRAPPERS:
            return [getattr(value, name) for name in _WRAPPERS[type(value)]]
        if isinstance(value, Mapping | list | tuple):
            items = value.values() if isinstance(value, Mapping) else value
            return [item for item in items if not isinstance(item, int | float | str)]
        own = getattr(value, "__dict__", {})
        if isinstance(value, nn.Module) or _is_users(type(value).__module__):
            return [type(value), *(v for k, v in own.items() if k not in ("state", "memory"))]
        return [own.get("__wrapped__")]

    def _visit_class(self, cls: type) -> Iterable[Any]:
        if not _is_users(cls.__module__):
            return ()
        members = {name: v for name, v in vars(cls).items() if callable(v) or type(v) in _WRAPPERS}
        for name in vars(cls):
            if not name.startswith("__") and name != "rounds":
                self._globals[f"{cls.__module__}.{cls.__qualname__}:{name}"] = vars(cls), name
        self._note(cls, str([[base.__name__ for base in cls.__bases__], sorted(members)]))
        return [*cls.__bases__, *members.values()]

    def _visit_function(self, function: FunctionType) -> Iterator[Any]:
        for cell in function.__closure__ or ():  # where a decorator keeps what it wraps
            with suppress(ValueError):  # a variable that has no value yet
                yield cell.cell_contents
        namespace = function.__globals__
        if not is_user_source(function.__code__.co_filename, namespace.get("__name__")):
            return
        defaults = function.__defaults__, function.__kwdefaults__
        # A nested function's defaults are settings, as in a loop.
        is_nested = function.__qualname__.rpartition(".")[0].endswith("<locals>")
        self._note(
            function, code_digest(function) + str(not is_nested and describe_value("", defaults))
        )
        yield defaults
        steps = [step for code in nested_code(function) for step in dis.get_instructions(code)]
        attributes = {name for code in nested_code(function) for name in code.co_names}
        self.names_rounds |= any(
            step.opname in ("LOAD_ATTR", "LOAD_CONST") and step.argval == "rounds" for step in steps
        )
        for step in steps:
            if step.opname == "STORE_GLOBAL":
                self._assigned.add(f"{namespace.get('__name__')}:{step.argval}")
            elif step.opname == "LOAD_GLOBAL":
                yield from self._named(namespace, step.argval, attributes)
            elif step.opname == "IMPORT_NAME":
                yield from self._of_module(sys.modules.get(step.argval), attributes)

    def _named(self, namespace: dict[str, Any], name: str, attributes: set[str]) -> Iterator[Any]:
        if isinstance(value := namespace.get(name), ModuleType):
            yield from self._of_module(value, attributes - {name})
        elif name in namespace:
            self._globals[f"{namespace.get('__name__')}:{name}"] = namespace, name
            yield value

    def _of_module(self, module: ModuleType | None, attributes: set[str]) -> Iterator[Any]:
        if module and _is_users(module.__name__):
            self.modules.add(module.__name__)
            for name in attributes & vars(module).keys():
                yield from self._named(vars(module), name, attributes)

    def _note(self, defined: type | FunctionType, digest: str) -> None:
        self.modules.add(defined.__module__)
        self._code.setdefault(f"{defined.__module__}.{defined.__qualname__}", []).append(digest)


def _is_users(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    return is_user_file(file) if file else module == "__main__"
