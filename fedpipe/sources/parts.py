"""Finds a source's files, and assigns each to the train, validation or test part."""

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

PART_WORDS = {
    "train": "train|training",
    "val": "val|valid|validation|dev",
    "test": "test|testing|t10k",
}
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")  # as in reviewsTrain
_PATTERNS = {
    part: re.compile(rf"(?<![a-z])(my)?({words})(data|set)?(?![a-z])")
    for part, words in PART_WORDS.items()
}


def part_in_name(name: str) -> str | None:
    """Return the part that a file's name mentions, or else its nearest folder's name, or None."""
    for piece in reversed(_CAMEL_CASE.sub("_", name).lower().split("/")):
        named = [part for part, pattern in _PATTERNS.items() if pattern.search(piece)]
        if len(named) == 1:
            return named[0]
    return None


def find_files(
    paths: Paths, wanted: Callable[[Member], object], description: str
) -> dict[str, list[Member]]:
    """Return the files that pass `wanted`, under each key of `paths`.

    A file that `paths` names directly is always returned. `description` names the wanted files in
    the error for a folder or archive that has none.
    """
    found: dict[str, list[Member]] = {part: [] for part in paths}
    for part, locations in paths.items():
        for path in locations:
            if not (chosen := files_in(path, wanted)):
                raise FedpipeError(f"{path} holds no {description}. Check `source` and `format`.")
            found[part] += chosen
    return found


def files_in(path: Path, wanted: Callable[[Member], object]) -> list[Member]:
    """Return the wanted files at `path`, without compressed copies of files that are there too."""
    if not path.is_dir() and not is_archive(path.name):
        return members([path])
    found = members([path], wanted)
    plain = {member.name: member for member in found if unpacked(member.name) == member.name}
    copies = {
        member for member in found if member.name not in plain and unpacked(member.name) in plain
    }
    for copy in copies:
        unique_file([plain[unpacked(copy.name)], copy], unpacked(copy.name))
    return [member for member in found if member not in copies]


def group_by_part(
    found: dict[str, list[Member]], part: Callable[[str], str | None] = part_in_name
) -> dict[str, list[Member]]:
    """Return `found` with the files under WHOLE assigned to the parts that their names mention.

    The files stay under WHOLE unless the names show a train part and at least one other part.
    """
    grouped: defaultdict[str, list[Member]] = defaultdict(list)
    for configured_part, group in found.items():
        named = defaultdict(list)
        for member in group:
            named[part(member.name)].append(member)
        unnamed = named.pop(None, [])
        if configured_part != WHOLE:
            # The config overrides file names, but from an archive of all parts only the
            # configured part is read.
            grouped[configured_part] += (
                named[configured_part] if len(named) > 1 and configured_part in named else group
            )
        elif "train" in named and len(named) > 1:
            for name in PARTS:
                grouped[name] += named[name]
            if unnamed:
                log.warning(
                    "%d file(s) beside the train and test files name no part and were not read, "
                    "such as %s",
                    len(unnamed),
                    unnamed[0].label,
                )
        else:
            grouped[WHOLE] += group
            if len(named) + bool(unnamed) > 1:
                warn_of_pooling(next(iter(named.values()))[0], group)
    return {name: grouped[name] for name in (*PARTS, WHOLE) if grouped[name]}


def warn_of_pooling(named: Member, pooled: Sequence[Member]) -> None:
    """Warn that `pooled` are read as one part, although the name of `named` mentions a part."""
    log.warning(
        f"The name of {named.label} mentions a part, but the names show no train part with "
        f"another beside it. So all {len(pooled):,} files are pooled, and `test_ratio` of the rows "
        "is held out. To keep parts, write `source: {train: ..., test: ...}`."
    )


def unique_file(candidates: Sequence[Member], description: str) -> Member:
    """Return the first of `candidates`, and raise unless all have the same uncompressed bytes."""
    first, *others = candidates
    digest = _content_digest(first) if others else None
    for other in others:
        if _content_digest(other) != digest:
            raise FedpipeError(
                f"two different files could be {description}: {first.label} and {other.label}. "
                "Let `source` name a folder or a list of files with only one of them."
            )
    return first


def _content_digest(member: Member) -> bytes:
    with member.open() as stream:
        return hashlib.file_digest(stream, "sha256").digest()
