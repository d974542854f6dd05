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
    "test": "test|testing|t10k|eval|evaluation",
}
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")  # as in reviewsTrain
_PATTERNS = {
    part: re.compile(rf"(?<![a-z])(my)?({words})(data|set)?(?![a-z])")
    for part, words in PART_WORDS.items()
}


def part_in_name(name: str) -> str | None:
    """Return the part that a file's name mentions, or else its nearest folder's name, or None."""
    return _part_in(name, with_eval=False) or _part_in(name, with_eval=True)


def _part_in(name: str, with_eval: bool) -> str | None:
    """`eval` also names whole datasets, as in eval_train.csv."""
    text = _CAMEL_CASE.sub("_", name).lower()
    for piece in reversed((text if with_eval else text.replace("eval", "x")).split("/")):
        named = [part for part, pattern in _PATTERNS.items() if pattern.search(piece)]
        if len(named) == 1:
            return named[0]
    return None


def plain_part(name: str) -> str | None:
    """Return the part that a file or folder is named after, if its name says nothing else."""
    stem = re.sub(r"\.[a-z]+$|[\W_]", "", unpacked(name).lower())
    return next((part for part, pattern in _PATTERNS.items() if pattern.fullmatch(stem)), None)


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
        evals = [member for member in named.get("test", ()) if not _part_in(member.name, False)]
        if evals and len(evals) < len(named["test"]):  # beside a test file, eval is validation
            named["test"] = [member for member in named["test"] if member not in evals]
            (unnamed if "val" in named else named["val"]).extend(evals)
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
                check_pooling([member for some in named.values() for member in some], group)
    return {name: grouped[name] for name in (*PARTS, WHOLE) if grouped[name]}


def check_pooling(named: Sequence[Member], pooled: Sequence[Member]) -> None:
    """Refuse to pool a test file with others. `named` are those whose names mention a part."""
    others = {member.basename for member in pooled}
    for member in named:
        if (part := part_in_name(member.name)) == "train":
            continue
        bare = re.sub(rf"[ _.-]?({PART_WORDS[part or 'test']})", "", member.basename)
        if part in map(plain_part, member.name.split("/")) or bare in others - {member.basename}:
            raise FedpipeError(
                f"{member.label} is named as a {part} file, and no name shows a train file. Write "
                "`source: {train: ..., test: ...}`; or, to pool the files and hold out "
                "`test_ratio` of the rows, list them all under `train`."
            )
    if tests := [member for member in named if part_in_name(member.name) == "test"]:
        log.warning(
            f"{tests[0].label} is pooled with the other files. If it is the test part, write "
            "`source: {train: ..., test: ...}`."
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
