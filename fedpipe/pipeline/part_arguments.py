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
    """Return the values of each argument. A list is swept, unless a built-in takes one there."""
    axes = {name: v if isinstance(v, list) else [v] for name, v in (arguments or {}).items()}
    for name, values in (arguments or {}).items():
        is_flat = isinstance(values, list) and values and not isinstance(values[0], list)
        if is_flat and normalize_name(name) in _lists_of(key):
            axes[name] = [values]
    for name in (name for name, values in axes.items() if not values):
        raise FedpipeError(
            f"`{key}.{name}` is an empty list, which would leave nothing to build. For an empty "
            "list as its value, write [[]]."
        )
    return axes


@cache
def _lists_of(key: str) -> set[str]:
    options = (options_of(cls) for cls in SLOTS[ARGUMENT_KEYS[key]].built_in.values())
    return {
        normalize_name(name)
        for of_one in options
        for name, option in of_one.items()
        if all(get_origin(bare) is list for bare, _ in alternatives(option.kind))
    }


def expand(axes: Mapping[str, list[Any]]) -> list[dict[str, Any] | None]:
    rows = itertools.product(*axes.values())
    return [dict(zip(axes, values, strict=True)) or None for values in rows]


def taken(key: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of `values[key]` that the constructor in this combination's slot takes."""
    name, names = _constructor(key, values)
    spelled = normalize_name if name in SLOTS[ARGUMENT_KEYS[key]].built_in else str
    known = set(map(spelled, values[key] if names is None else names))
    return {
        argument: value for argument, value in values[key].items() if spelled(argument) in known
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
