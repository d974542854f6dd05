"""What the corpus formats share: finding their files, and turning examples into blocks of rows."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from fedpipe.errors import FedpipeError
from fedpipe.options import ListOf, Option, Options, Text
from fedpipe.sources.archives.members import Member, unpacked
from fedpipe.sources.formats.blocks import bounded
from fedpipe.sources.formats.text_file import EMPTY, READING_OPTIONS, TextFile, warn_of_dropped
from fedpipe.sources.parts import by_part, find, part_of
from fedpipe.sources.raw import Paths, RawDataset, Rows

CORPUS_OPTIONS: Options = {
    "files": Option(
        ListOf(Text()),
        "Which files of a folder or archive to read; * stands for any characters. Default: all "
        "but read-me files and licences.",
    ),
    **READING_OPTIONS,
}

_NO_DATA = re.compile(r"(.*\.)?(readme|licen[sc]e)(\..*)?")

Files = Mapping[str, Sequence[Member]]


class Example(NamedTuple):
    texts: Sequence[str]  # one for each field; in a dialogue, one for each turn
    label: str | None = None
    user: str | None = None
    speakers: Sequence[str] | None = None
    is_fragment: bool = False


def corpus_files(
    paths: Paths,
    options: Mapping[str, Any],
    is_data: Callable[[Member], object] = lambda member: True,
    part: Callable[[str], str | None] = part_of,
) -> Files:
    """The files of each part: those that `files` names, or else those that pass `is_data`."""
    patterns = [f"*/{one.lower()}".replace("\\", "/") for one in options["files"] or ()]

    def wanted(member: Member) -> bool:
        if not patterns:
            return not _NO_DATA.fullmatch(member.basename) and bool(is_data(member))
        name = f"/{member.name.lower()}"
        spellings = name, unpacked(name)
        return any(fnmatchcase(one, pattern) for one in spellings for pattern in patterns)

    what = "file that `files` names" if patterns else "file of this format"
    return by_part(find(paths, wanted, what), part)


def read_files(
    files: Files,
    options: Mapping[str, Any],
    examples: Callable[[TextFile, str], Iterable[Example]],
    dropped: Counter[str] | None = None,
) -> RawDataset:
    """`examples` is called with each file and its part."""
    counts = Counter[str]() if dropped is None else dropped

    def of_part(part: str) -> Iterator[Example]:
        for member in files[part]:
            yield from examples(TextFile(member, options, counts), part)

    return dataset({part: of_part(part) for part in files}, counts)


def dataset(parts: Mapping[str, Iterable[Example]], dropped: Counter[str]) -> RawDataset:
    def blocks() -> Iterator[Rows]:
        for part, examples in parts.items():
            for block in bounded(examples, lambda example: sum(map(len, example.texts))):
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
    """The lines without their ends. A file that has no text is an error."""
    has_text = False
    for line in file.lines(newline):
        has_text = has_text or bool(line.strip())
        yield line.rstrip("\r\n")
    if not has_text:
        raise FedpipeError(
            f"{file.at(1)}: the file is empty. Mend it, or leave it out of `source` or `files`."
        )


def filled_lines(file: TextFile) -> Iterator[tuple[int, str]]:
    """The lines that have text, with their numbers. The others are counted."""
    for number, line in enumerate(all_lines(file), 1):
        if line.strip():
            yield number, line
        else:
            file.dropped[EMPTY] += 1
