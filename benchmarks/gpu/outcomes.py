"""What a check is, and how it can end. Imports no torch."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple


class Status(StrEnum):
    PASSED = "passed"
    MEASURED = "measured"  # a speed row, whether or not it meets its target
    REHEARSED = "rehearsed"  # it held on the CPU, which says nothing of a GPU
    NOT_EXERCISED = "not exercised"  # this machine lacks what the check is about
    FAILED = "FAILED"
    NO_TIME = "NOT RUN"


class Setting(NamedTuple):
    """Where a check runs."""

    gpus: int
    folder: Path  # for inputs and runs. All checks share it

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"


class Check(NamedTuple):
    """`function(setting, **arguments)` returns what it found, or raises."""

    name: str
    function: str  # as module:name, so that only the worker imports torch
    arguments: Mapping[str, Any] = {}
    seconds: float = 45  # after which it counts as hung
    success: Status = Status.PASSED


class Group(NamedTuple):
    """Checks with a `share` of the time. What they leave goes to the groups after them."""

    share: float
    checks: Sequence[Check]


class Outcome(NamedTuple):
    name: str
    status: Status
    found: str
    seconds: float


class Failed(Exception):
    """A check found something wrong."""


class NotExercised(Exception):
    """A check cannot be made on this machine."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)
