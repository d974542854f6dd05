"""Sweeping `<slot>_args`: a list inside them is swept, and each part gets the arguments it takes.

Run as a program, this prints the arguments of a user's class. That happens in a process of its own,
because the class's module may import torch, which a build must not hold when it forks its workers.
"""

import itertools
import json
import os
import pkgutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, get_origin

from fedpipe.errors import FedpipeError, nearest_name, unknown_name
from fedpipe.options import alternatives, normalize_name, options_of
from fedpipe.training.settings.flags import OPTIONS
from fedpipe.training.settings.slots import ARGUMENT_KEYS, SLOTS, argument_names
from fedpipe.user_code.modules import defined_names, importing, search_path


def axes_of(key: str, arguments: Mapping[str, Any] | None) -> dict[str, list[Any]]:
    """Return the values of each argument. Only a nested list is itself a value."""
    axes = {name: v if isinstance(v, list) else [v] for name, v in (arguments or {}).items()}
    for name in (name for name, values in axes.items() if not values):
        raise FedpipeError(
            f"`{key}.{name}` is an empty list, which would leave nothing to build. For an empty "
            "list as its value, write [[]]."
        )
    return axes


class _Choice(dict[str, Any]):
    """One value from each of `axes`."""

    def __init__(self, axes: Mapping[str, list[Any]], values: Sequence[Any]) -> None:
        super().__init__(zip(axes, values, strict=True))
        self.axes = axes


def expand(axes: Mapping[str, list[Any]]) -> list[dict[str, Any] | None]:
    return [_Choice(axes, values) or None for values in itertools.product(*axes.values())]


def taken(key: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of `values[key]` that the constructor in this combination's slot takes.

    Where a built-in one takes a list, it gets a flat list whole, which is swept for any other.
    """
    name, names = _constructor(key, values)
    given, built_in = values[key], SLOTS[ARGUMENT_KEYS[key]].built_in.get(name)
    spelled = normalize_name if built_in else str
    known = set(map(spelled, given if names is None else names))
    if built_in and isinstance(given, _Choice):
        given = given | {
            argument: axis
            for argument, axis in given.axes.items()
            if spelled(argument) in _lists_of(built_in)
            and not any(isinstance(value, list | None) for value in axis)
        }
    return {argument: value for argument, value in given.items() if spelled(argument) in known}


@cache
def _lists_of(built_in: type) -> set[str]:
    return {
        normalize_name(name)
        for name, option in options_of(built_in).items()
        if all(get_origin(bare) is list for bare, _ in alternatives(option.kind))
    }


def why_not_taken(key: str, argument: str, combinations: Sequence[Mapping[str, Any]]) -> str:
    """Return a sentence that lists what the constructors of these combinations do take."""
    found = dict(_constructor(key, values) for values in combinations)
    names = [name for of_one in found.values() for name in of_one or ()]
    if key == "algorithm_args" and (beside := nearest_name(argument, OPTIONS, cutoff=1)):
        names.append(f"the key `{beside}` beside `{key}`")
    return f"For {', '.join(found)}: {unknown_name('argument', argument, names or ['(none)'])}"


def require_defined(name: str) -> None:
    """Refuse a `package.module:name` that its module lacks. Importing is slow, so it comes last."""
    module, _, attribute = name.partition(":")
    if (defined := defined_names(module)) is None or attribute.partition(".")[0] in defined:
        return
    try:
        _users_arguments(name, Path.cwd())  # it may yet come from an import of *
    except FedpipeError as error:
        near = nearest_name(attribute, defined)
        raise FedpipeError(f"{error} Did you mean {module}:{near}?" if near else error) from None


def _constructor(key: str, values: Mapping[str, Any]) -> tuple[str, list[str] | None]:
    """Return the name in the slot of `key`, and its `argument_names`."""
    slot = ARGUMENT_KEYS[key]
    name = values.get(slot, OPTIONS[slot].default)
    built_in = SLOTS[slot].built_in.get(name)
    return name, argument_names(built_in) if built_in else _users_arguments(name, Path.cwd())


@cache
def _users_arguments(name: str, folder: Path) -> list[str] | None:
    path = {"PYTHONPATH": os.pathsep.join(search_path())}
    ended = subprocess.run(
        [sys.executable, "-m", __name__, name],
        cwd=folder,
        env=os.environ | path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    try:
        answer = json.loads(ended.stdout.splitlines()[-1])
        error = answer["error"]
    except (ValueError, LookupError, TypeError):
        error = f"importing {name} ended its process. {ended.stderr.strip()[-300:]}"
    if error:
        raise FedpipeError(error)
    return answer["names"]


def _print_arguments(name: str) -> None:
    try:
        with importing(name):
            answer = {"error": None, "names": argument_names(pkgutil.resolve_name(name))}
    except FedpipeError as error:
        answer = {"error": str(error)}  # type: ignore[dict-item]
    print(f"\n{json.dumps(answer)}")


if __name__ == "__main__":
    _print_arguments(sys.argv[1])
