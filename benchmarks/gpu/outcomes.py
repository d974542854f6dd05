"""What a check is, and how it can end. Imports no torch."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple


class Status(StrEnum):
    PASSED = "passed"
    MEASURED = "measured"  # a speed row, whether or not it meets its target
    REHEARSED = "rehearsed"  # the check passed on the CPU, which says nothing of a GPU
    NOT_EXERCISED = "not exercised"  # this machine lacks what the check is about
    FAILED = "FAILED"
    NO_TIME = "NOT RUN"


class CheckContext(NamedTuple):
    """What every check receives as its first argument."""

    gpus: int
    folder: Path  # for inputs and runs. All checks share it

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"


class Check(NamedTuple):
    """A named check. `function(context, **arguments)` returns its findings as text, or raises."""

    name: str
    function: str  # as module:name, so that only the worker imports torch
    arguments: Mapping[str, Any] = {}
    seconds: float = 45  # after this long, the check counts as hung
    success: Status = Status.PASSED


class CheckGroup(NamedTuple):
    """Checks with a `share` of the time budget. Unused time goes to the later groups."""

    share: float
    checks: Sequence[Check]


class Outcome(NamedTuple):
    name: str
    status: Status
    found: str
    seconds: float


class CheckFailed(Exception):
    """A check found something wrong."""


class NotExercised(Exception):
    """A check cannot be made on this machine."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise CheckFailed(message)
