"""Finds a corpus's files and turns its examples into blocks of rows, for all corpus formats."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from fedpipe.errors import FedpipeError
from fedpipe.options import Option, Options
from fedpipe.sources.archives.members import Member, unpacked
from fedpipe.sources.file_users import users_of
from fedpipe.sources.formats.blocks import in_blocks
from fedpipe.sources.formats.text_file import EMPTY, READING_OPTIONS, TextFile, warn_of_dropped
from fedpipe.sources.parts import find_files, group_by_part, part_in_name
from fedpipe.sources.raw import Paths, RawDataset, Rows

CORPUS_OPTIONS: Options = {
    "files": Option(
        list[str],
        "Which files of a folder or archive to read; * stands for any characters. Default: all "
        "but read-me files and licences.",
    ),
    **READING_OPTIONS,
}

_NO_DATA = re.compile(r"(.*\.)?(readme|licen[sc]e)(\..*)?")

FilesByPart = Mapping[str, Sequence[Member]]


class Example(NamedTuple):
    """One row of a corpus. The fields are those of `Rows`, for a single row."""

    texts: Sequence[str]  # one for each field; in a dialogue, one for each turn
    label: str | list[str] | None = None
    user: str | None = None
    speakers: Sequence[str] | None = None
    is_fragment: bool = False


def corpus_files(
    paths: Paths,
    options: Mapping[str, Any],
    is_data: Callable[[Member], object] = lambda member: True,
    part: Callable[[str], str | None] = part_in_name,
) -> FilesByPart:
    """Return each part's files: those that the key `files` matches, or else that pass `is_data`."""
    patterns = [f"*/{glob.lower()}".replace("\\", "/") for glob in options["files"] or ()]

    def wanted(member: Member) -> bool:
        if not patterns:
            return not _NO_DATA.fullmatch(member.basename) and bool(is_data(member))
        name = f"/{member.name.lower()}"
        forms = name, unpacked(name)
        return any(fnmatchcase(form, pattern) for form in forms for pattern in patterns)

    what = "file that `files` names" if patterns else "file of this format"
    return group_by_part(find_files(paths, wanted, what), part)


def read_files(
    files: FilesByPart,
    options: Mapping[str, Any],
    examples: Callable[[TextFile, str], Iterable[Example]],
    dropped: Counter[str] | None = None,
) -> RawDataset:
    """Return the dataset of the examples that `examples(file, part)` yields for each file."""
    counts = Counter[str]() if dropped is None else dropped
    users = users_of(((p, file) for p in files for file in files[p]), options.get("user_from"))

    def of_part(part: str) -> Iterator[Example]:
        for member in files[part]:
            found = examples(TextFile(member, options, counts), part)
            if user := users.get(member.label):
                found = (example._replace(user=user) for example in found)
            yield from found

    return dataset_from_examples({part: of_part(part) for part in files}, counts)


def dataset_from_examples(
    parts: Mapping[str, Iterable[Example]], dropped: Counter[str]
) -> RawDataset:
    """Return a dataset that yields each part's examples in blocks."""

    def blocks() -> Iterator[Rows]:
        for part, examples in parts.items():
            for block in in_blocks(examples, lambda example: sum(map(len, example.texts))):
                yield _rows(part, block)
        warn_of_dropped(dropped)

    return RawDataset(blocks(), dropped=dropped)


def _rows(part: str, block: list[Example]) -> Rows:
    texts, labels, users, speakers, fragments = zip(*block, strict=True)
    is_dialogue = speakers[0] is not None
    turns = ([turn for dialogue in texts for turn in dialogue],) if is_dialogue else None
    return Rows(
        part,
        () if labels[0] is None else labels,
        None if users[0] is None else users,
        texts=turns or tuple(zip(*texts, strict=True)),
        speakers=speakers if is_dialogue else None,
        fragments=fragments,
    )


def all_lines(file: TextFile, newline: str = "") -> Iterator[str]:
    """Yield the lines without their endings. Raise at the end if the file has no text."""
    has_text = False
    for line in file.lines(newline):
        has_text = has_text or bool(line.strip())
        yield line.rstrip("\r\n")
    if not has_text:
        raise FedpipeError(
            f"{file.at(1)}: the file is empty. Correct it, or leave it out of `source` or `files`."
        )


def nonblank_lines(file: TextFile) -> Iterator[tuple[int, str]]:
    """Yield the number and text of each line that is not blank, and count the blank lines."""
    for number, line in enumerate(all_lines(file), 1):
        if line.strip():
            yield number, line
        else:
            file.dropped[EMPTY] += 1
