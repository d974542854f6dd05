"""Reads LEAF's JSON files one user at a time, for the `leaf`, `sent140` and `stream` formats."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.members import Member
from fedpipe.sources.formats.incremental_json import parse_incrementally
from fedpipe.sources.formats.text_file import TextFile

log = logging.getLogger(__name__)

# Each step of LEAF's preprocessing leaves a copy of the rows in a folder. Only the latest step's
# folder is read, and it is listed first.
_PREPROCESSING_FOLDERS = "rem_user_data", "sampled_data", "all_data"


@dataclass(frozen=True)
class LeafUser:
    """One user's inputs `x` and labels `y`, and the file that they are from."""

    name: str
    x: list[Any]
    y: list[Any]
    member: Member

    @property
    def place(self) -> str:
        return f"{self.member.label}, user {self.name[:80]!r}"

    def make_error(self, message: str) -> FedpipeError:
        return FedpipeError(f"{self.place}: {message}")


def is_json(member: Member) -> bool:
    return member.basename.endswith(".json")


def users(group: Sequence[Member]) -> Iterator[LeafUser]:
    """Yield the users that have rows, in the order of the files and of their `user_data`."""
    in_steps = (
        [member for member in group if step in member.name.split("/")]
        for step in _PREPROCESSING_FOLDERS
    )
    empty = []
    for member in (files := next(filter(None, in_steps), group)):
        name = None
        for name, data in parse_incrementally(TextFile(member), "kvitems", "user_data"):
            match data:
                case {"x": list(x), "y": list(y)} if len(x) == len(y):
                    if x:
                        yield LeafUser(name, x, y, member)
                case _:
                    raise LeafUser(name, [], [], member).make_error(
                        'needs the lists "x" and "y", of one length. Correct the file.'
                    )
        if name is None:
            empty.append(member)
    if len(empty) == len(files):
        raise FedpipeError(
            f'{files[0].label} has no users under "user_data", as a LEAF file does. For JSON '
            "Lines use `format: table`."
        )
    for member in empty:
        log.warning('%s has no users under "user_data"', member.label)


def class_names(files: Iterable[Member]) -> list[str] | None:
    """Return the files' "classes" list, or None.

    The list is read only if it comes before "user_data", as it does in fedpipe's own export.
    """
    found: list[str] = []
    for member in files:
        events = parse_incrementally(TextFile(member), "parse")
        top = takewhile(lambda event: event[0] != "user_data", events)
        names = [name for at, kind, name in top if (at, kind) == ("classes.item", "string")]
        if len(set(names)) < len(names) or (names and found and names != found):
            raise FedpipeError(
                f'{member.label}: "classes" repeats a name, or differs from that of another file. '
                "Give all files the same list."
            )
        found = found or names
    return found or None
