"""What tells two runs apart beyond their flags: their objects' settings and frozen weights."""

import argparse
import inspect
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from hashlib import sha256
from numbers import Real
from pathlib import PurePath
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedpipe.store.digest import json_digest
from fedpipe.training.api.part import Part
from fedpipe.training.api.task import Task
from fedpipe.training.methods.attacks import Attack
from fedpipe.training.models.tensor_digest import tensor_digest
from fedpipe.training.runtime.upgrade import is_old
from fedpipe.training.settings.flags import FREE_ON_RESUME
from fedpipe.user_code.modules import is_user_file

_SET_BY_THE_RUN = {Part: {"settings", "state", "memory"}, Task: {"spec", "criterion"}}
_OF_EVERY_MODULE = set(vars(nn.Module()))
# An object often keeps its program's parsed arguments, of which a resume may change these.
_FREE = {*FREE_ON_RESUME, "rounds", "out", "resume", "rank", "local_rank", "world_size"}
_OWN_MEANING = "rank", "label"  # also a matrix's rank, and a class
_PRINTABLE = bool, int, float, complex, str, bytes, Enum, PurePath, range, torch.dtype, np.generic
_NAMESPACES = SimpleNamespace, argparse.Namespace
_MAX_SHOWN = 40

# For each living object that a run has used: its settings before that run, and after.
_around_last_run: dict[int, tuple[dict[str, str], dict[str, str]]] = {}


@contextmanager
def settings_of(objects: Mapping[str, Any]) -> Iterator[dict[str, str]]:
    """Yield the settings of the objects that a run was given, as `{"algorithm.mu": "10"}`.

    What an earlier run in this process changed, such as a counter, is not a setting.
    """
    by_key = {}
    for key, value in objects.items():
        before, after = _around_last_run.get(id(value), ({}, {}))
        now = _attributes(value, is_model=key == "model")
        kept = {name: text for name, text in now.items() if after.get(name) != text}
        by_key[key] = before | kept
    try:
        yield {f"{key}.{n}": text for key, own in by_key.items() for n, text in sorted(own.items())}
    finally:
        for key, value in objects.items():
            with suppress(TypeError):  # an object that cannot be referred to weakly
                weakref.finalize(value, _around_last_run.pop, id(value), None)
                _around_last_run[id(value)] = by_key[key], _attributes(value, key == "model")


def stored_objects(stored: Mapping[str, Any], wanted: Mapping[str, str]) -> Mapping[str, str]:
    """Return the `objects` of a run.json. One without them is of a run that took no `parts`."""
    found = stored.get("objects", {k: v for k, v in wanted.items() if not k.startswith("parts[")})
    # A name may have become free since the run was stored.
    kept = {k: v for k, v in found.items() if k in wanted or k.rpartition(".")[2] not in _FREE}
    unrecorded = _OWN_MEANING if is_old(stored) else ()
    return {k: v for k, v in wanted.items() if k.rpartition(".")[2] in unrecorded} | kept


def describe_value(name: str, value: Any) -> str | None:
    """Return a short text that changes with the value, or None if a resume may change it."""
    if isinstance(value, FunctionType | type):
        return value.__qualname__
    is_free = name.casefold() != "rounds" and _is_free(name.casefold(), value)
    return None if is_free else _short(_describe(value, False, {}))


def _is_free(name: Any, value: Any) -> bool:
    if name in _OWN_MEANING and isinstance(value, Real):
        # Only the first process's record counts, and its rank is 0, or −1 without torchrun.
        return name == "rank" and value in (0, -1)
    return name in _FREE


def frozen_digest(model: nn.Module) -> dict[str, str]:
    """Return run.json's entry for the weights that checkpoints leave out, if there are any."""
    frozen = {name: p for name, p in model.named_parameters() if not p.requires_grad}
    return {"frozen_digest": tensor_digest(frozen)} if frozen else {}


def _attributes(value: Any, is_model: bool) -> dict[str, str]:
    found, seen = {"__name__": _name(value)}, {id(value): value}
    for name, item in _members(value, is_model).items():
        # A namespace's entries get keys of their own, so that a message can name one.
        inner = _members(item, is_model) if isinstance(item, _NAMESPACES) else {"": item}
        for key, entry in inner.items():
            found[f"{name}.{key}".rstrip(".")] = _short(_describe(entry, is_model, seen))
    return found


def _members(value: Any, is_model: bool) -> dict[str, Any]:
    """Return what an object was set up with."""
    if isinstance(value, partial):
        found = {"function": value.func, "arguments": value.args, **value.keywords}
    elif isinstance(value, MethodType):
        found = {"self": value.__self__}
    elif isinstance(value, FunctionType):
        found = _bound_values(value)
    elif isinstance(value, type):
        found = _of_class(value)
    else:
        found = _of_class(type(value)) | _of_instance(value, is_model)
    return {name: item for name, item in found.items() if not _is_free(name, item)}


def _of_class(cls: type) -> dict[str, Any]:
    """Return the attributes of a user's class, and what a function that made it has bound."""
    found: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if base.__module__.partition(".")[0] not in ("builtins", "fedpipe", "torch"):
            for name, item in vars(base).items():
                if isinstance(item, FunctionType):
                    found |= _closure(item)
                elif not hasattr(item, "__get__"):
                    found[name] = item
    # A list or a set that all instances share is a record of what happened, and not a setting.
    return {
        name: item
        for name, item in found.items()
        if not name.startswith("__") and not isinstance(item, list | set)
    }


def _of_instance(value: Any, is_model: bool) -> dict[str, Any]:
    taken: Mapping[str, Any] = {}
    with suppress(TypeError, ValueError):
        taken = inspect.signature(type(value).__init__).parameters
    found = {
        name: item
        for name, item in getattr(value, "__dict__", {}).items()
        if not name.startswith("_") or name.lstrip("_") in taken or isinstance(item, _PRINTABLE)
    }
    if not isinstance(value, nn.Module):
        ignored = next((_SET_BY_THE_RUN[k] for k in _SET_BY_THE_RUN if isinstance(value, k)), set())
        if isinstance(value, Attack) and (value.first_round, value.last_round) == (1, None):
            ignored = ignored | {"first_round", "last_round"}
        return {name: item for name, item in found.items() if name not in ignored}
    # A model's trainable weights and buffers are what the run changes, and checkpoints hold.
    for name, tensor in {**dict(value.named_parameters(recurse=False)), **value._buffers}.items():
        frozen = isinstance(tensor, nn.Parameter) and not tensor.requires_grad
        found[name] = tensor if frozen or not is_model else None
    derived = {name for name, item in found.items() if isinstance(item, Tensor) and item.grad_fn}
    kept = {name: found[name] for name in found.keys() - derived - _OF_EVERY_MODULE}
    return dict(sorted(kept.items())) | dict(value.named_children())


def _bound_values(function: FunctionType) -> dict[str, Any]:
    code = function.__code__
    found = {"defaults": (function.__defaults__, function.__kwdefaults__), **_closure(function)}
    # All lambdas have one name, so only what is written in them tells them apart.
    return found | ({"text": (code.co_consts, code.co_names)} if code.co_name == "<lambda>" else {})


def _closure(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that has no value yet
            found[name] = cell.cell_contents
    return found


def _describe(value: Any, is_model: bool, seen: dict[int, Any]) -> Any:
    """Return `value` as plain data that is the same in every process."""
    inner = partial(_describe, is_model=is_model, seen=seen)
    if value is None or isinstance(value, _PRINTABLE):
        return str(value)
    if isinstance(value, np.ndarray):
        return (
            inner(value.tolist()) if value.dtype == object else sha256(value.tobytes()).hexdigest()
        )
    if isinstance(value, Tensor):
        return None if nn.parameter.is_lazy(value) else tensor_digest({"": value.to_dense()})
    if id(value) in seen and not isinstance(value, tuple):  # a cycle, or an object that is shared
        return _name(value)
    seen[id(value)] = value  # kept alive, so that no other value gets its id
    if isinstance(value, Mapping):
        pairs = ((key, item) for key, item in value.items() if not _is_free(key, item))
        return sorted((str(inner(key)), _short(inner(item))) for key, item in pairs)
    if isinstance(value, list | tuple | set | frozenset):
        items = [_short(inner(item)) for item in value]
        return items if isinstance(value, list | tuple) else sorted(items)
    return [_name(value), inner(_members(value, is_model)) if _holds_settings(value) else None]


def _holds_settings(value: Any) -> bool:
    """Return whether to look inside. A library's object, such as a log, differs in each process."""
    kinds = partial, MethodType, FunctionType, nn.Module, Part, Task, *_NAMESPACES
    if isinstance(value, kinds) or is_dataclass(value) or type(value).__module__ == "__main__":
        return True
    with suppress(TypeError, OSError):
        return is_user_file(inspect.getfile(type(value)))
    return False


def _name(value: Any) -> str:
    return getattr(value, "__name__", type(value).__name__)


def _short(described: Any) -> str:
    text = str(described)
    return text if len(text) <= _MAX_SHOWN else json_digest(text)[:16]
