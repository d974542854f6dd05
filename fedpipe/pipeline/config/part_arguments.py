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
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.options import normalize_name
from fedpipe.training.settings import OPTIONS
from fedpipe.training.slots import ARGUMENT_KEYS, SLOTS, argument_names
from fedpipe.user_code.modules import importing, search_path


def axes_of(key: str, arguments: Mapping[str, Any] | None) -> dict[str, list[Any]]:
    """Return the values of each argument. Only a nested list is itself a value."""
    axes = {name: v if isinstance(v, list) else [v] for name, v in (arguments or {}).items()}
    for name in (name for name, values in axes.items() if not values):
        raise FedpipeError(
            f"`{key}.{name}` is an empty list, which would leave nothing to build. For an empty "
            "list as its value, write [[]]."
        )
    return axes


def expand(axes: Mapping[str, list[Any]]) -> list[dict[str, Any] | None]:
    rows = itertools.product(*axes.values())
    return [dict(zip(axes, values, strict=True)) or None for values in rows]


def taken(key: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of `values[key]` that the constructor in this combination's slot takes."""
    slot = ARGUMENT_KEYS[key]
    name = values.get(slot, OPTIONS[slot].default)
    if name in SLOTS[slot].built_in:
        known = set(map(normalize_name, argument_names(SLOTS[slot].built_in[name]) or ()))
        return {arg: value for arg, value in values[key].items() if normalize_name(arg) in known}
    names = _users_arguments(name, Path.cwd())
    return {arg: value for arg, value in values[key].items() if names is None or arg in names}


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
