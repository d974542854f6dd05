"""LEAF's JSON files, read one user at a time."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.members import Member
from fedpipe.sources.formats.incremental_json import pieces

log = logging.getLogger(__name__)

# LEAF's scripts leave the same rows in each of these folders, the last step's first.
_STEPS = "rem_user_data", "sampled_data", "all_data"


@dataclass(frozen=True)
class User:
    name: str
    x: list[Any]
    y: list[Any]
    member: Member

    def fault(self, message: str) -> FedpipeError:
        return FedpipeError(f"{self.member.label}, user {self.name[:80]!r}: {message}")


def is_json(member: Member) -> bool:
    return member.basename.endswith(".json")


def users(group: Sequence[Member]) -> Iterator[User]:
    """The users that have rows, in the order of the files and of their `user_data`."""
    in_steps = ([one for one in group if step in one.name.split("/")] for step in _STEPS)
    empty = []
    for member in (files := next(filter(None, in_steps), group)):
        name = None
        for name, data in pieces(member, "kvitems", "user_data"):
            match data:
                case {"x": list(x), "y": list(y)} if len(x) == len(y):
                    if x:
                        yield User(name, x, y, member)
                case _:
                    raise User(name, [], [], member).fault(
                        'needs the lists "x" and "y", of one length. Mend the file.'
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
    """The list "classes", if it stands before "user_data", as in our own export."""
    found: list[str] = []
    for member in files:
        top = takewhile(lambda event: event[0] != "user_data", pieces(member, "parse"))
        names = [name for at, kind, name in top if (at, kind) == ("classes.item", "string")]
        if len(set(names)) < len(names) or (names and found and names != found):
            raise FedpipeError(
                f'{member.label}: "classes" repeats a name, or differs from that of another file. '
                "Give all files the same list."
            )
        found = found or names
    return found or None
