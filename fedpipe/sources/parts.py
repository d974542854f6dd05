"""Which of a source's files belong to the train, validation and test parts."""

import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.members import Member, is_archive, members, unpacked
from fedpipe.sources.raw import WHOLE, Paths
from fedpipe.store.data import PARTS

log = logging.getLogger(__name__)

_WORDS = {"train": "train|training", "val": "val|valid|validation|dev", "test": "test|testing|t10k"}
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")  # as in reviewsTrain
_PATTERNS = {
    part: re.compile(rf"(?<![a-z])(my)?({words})(data|set)?(?![a-z])")
    for part, words in _WORDS.items()
}


def part_of(name: str) -> str | None:
    """The part that a file's name speaks of, or else the nearest of its folders that names one."""
    for piece in reversed(_HUMP.sub("_", name).lower().split("/")):
        named = [part for part, pattern in _PATTERNS.items() if pattern.search(piece)]
        if len(named) == 1:
            return named[0]
    return None


def find(paths: Paths, wanted: Callable[[Member], object], what: str) -> dict[str, list[Member]]:
    """The wanted members under each key of `paths`. A file that is named outright is wanted."""
    found: dict[str, list[Member]] = {part: [] for part in paths}
    for part, locations in paths.items():
        for path in locations:
            if not (chosen := files_in(path, wanted)):
                raise FedpipeError(f"{path} holds no {what}. Check `source` and `format`.")
            found[part] += chosen
    return found


def files_in(path: Path, wanted: Callable[[Member], object]) -> list[Member]:
    """A packed file beside what was unpacked from it counts once."""
    if not path.is_dir() and not is_archive(path.name):
        return members([path])
    found = members([path], wanted)
    plain = {member.name: member for member in found if unpacked(member.name) == member.name}
    copies = {one for one in found if one.name not in plain and unpacked(one.name) in plain}
    for copy in copies:
        only([plain[unpacked(copy.name)], copy], unpacked(copy.name))
    return [member for member in found if member not in copies]


def by_part(
    found: dict[str, list[Member]], part: Callable[[str], str | None] = part_of
) -> dict[str, list[Member]]:
    """`found`, with the members under WHOLE dealt to the parts that their names speak of.

    They stay under WHOLE unless there are train files and others to go with them.
    """
    dealt: defaultdict[str, list[Member]] = defaultdict(list)
    for given, group in found.items():
        named = defaultdict(list)
        for member in group:
            named[part(member.name)].append(member)
        unnamed = named.pop(None, [])
        if given != WHOLE:
            # The user's word counts, but an archive of all parts gives only the one asked for.
            dealt[given] += named[given] if len(named) > 1 and given in named else group
        elif "train" in named and len(named) > 1:
            for name in PARTS:
                dealt[name] += named[name]
            if unnamed:
                log.warning(
                    "%d file(s) beside the train and test files name no part and were not read, "
                    "such as %s",
                    len(unnamed),
                    unnamed[0].label,
                )
        else:
            dealt[WHOLE] += group
            if len(named) + bool(unnamed) > 1:
                warn_of_pooling(next(iter(named.values()))[0], group)
    return {name: dealt[name] for name in (*PARTS, WHOLE) if dealt[name]}


def warn_of_pooling(named: Member, pooled: Sequence[Member]) -> None:
    log.warning(
        f"The name of {named.label} speaks of a part, but the names show no train part with "
        f"another beside it. So all {len(pooled):,} files are pooled, and `test_ratio` of the rows "
        "is held out. To keep parts, write `source: {train: ..., test: ...}`."
    )


def only(candidates: Sequence[Member], what: str) -> Member:
    """The one file for a role. Copies, packed or not, count as one."""
    first, *others = candidates
    digest = _content_digest(first) if others else None
    for other in others:
        if _content_digest(other) != digest:
            raise FedpipeError(
                f"two different files could be {what}: {first.label} and {other.label}. "
                "Let `source` name a folder or a list of files with only one of them."
            )
    return first


def _content_digest(member: Member) -> bytes:
    with member.open() as stream:
        return hashlib.file_digest(stream, "sha256").digest()
