"""Classification formats whose label is a file's name, a folder's name or a line's first word."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from fedpipe.errors import FedpipeError
from fedpipe.options import Option, Options
from fedpipe.sources.archives.members import MAX_LINE_BYTES, Member, unpacked
from fedpipe.sources.formats.corpora.examples import (
    CORPUS_OPTIONS,
    Example,
    corpus_files,
    nonblank_lines,
    read_files,
)
from fedpipe.sources.formats.text_file import TextFile
from fedpipe.sources.parts import part_in_name
from fedpipe.sources.raw import Format, Paths, RawDataset, always_text

FOLDER_OPTIONS: Options = {
    "remove_headers": Option(
        bool,
        "Leave out the mail headers at the start of a file, which can reveal the class.",
        False,
    ),
    **CORPUS_OPTIONS,
}
LINE_OPTIONS: Options = {
    "granularity": Option(
        Literal["coarse", "fine"],
        "Whether a label such as NUM:date becomes NUM (coarse) or stays whole (fine).",
        "coarse",
    ),
    **CORPUS_OPTIONS,
}

_SEPARATORS = "./_- "
_WORD = re.compile(r"[^./_ ][^./_ -]*-?[./_ ]*")  # with the separators after it; -1 keeps its sign
_HEADER_LINE = re.compile(r"[!-9;-~]+:|From ")
_FASTTEXT = "__label__"
_FASTTEXT_LABEL = re.compile(rf"{_FASTTEXT}(\S+)")
_LABEL_HEADINGS = "label", "labels", "class", "category"


def read_class_files(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    files = corpus_files(paths, options)
    found = [member for group in files.values() for member in group]
    has_parts = len(files) > 1 or all(part_in_name(member.name) for member in found)
    names = _distinguishing_words([member.name.rpartition("/")[2] for member in found], has_parts)
    if len(set(names)) == 1:  # as in pos/train.txt and neg/train.txt
        names = _distinguishing_words([member.name for member in found], has_parts)
    names = [name or Path(member.basename).stem for name, member in zip(names, found, strict=True)]
    _require_two_classes(names, found[0], "a file for each class, such as pos.txt and neg.txt")
    labels = dict(zip(found, names, strict=True))

    def examples(file: TextFile, part: str) -> Iterator[Example]:
        return (Example([line], labels[file.member]) for _, line in nonblank_lines(file))

    return _with_path_labels(read_files(files, options, examples))


def _with_path_labels(raw: RawDataset) -> RawDataset:
    raw.labels_are_text = raw.labels_are_paths = True
    return raw


def _distinguishing_words(names: Sequence[str], has_parts: bool) -> list[str]:
    """Return the file names without the words that all share at their start and end.

    For example, rt-polarity.neg and rt-polarity.pos give neg and pos.
    """
    word_lists = [_WORD.findall(re.sub(r"(?i)\.txt$", "", unpacked(name))) for name in names]
    if has_parts:
        word_lists = [[word for word in words if not part_in_name(word)] for words in word_lists]
    for end in 0, -1:
        while (
            min(map(len, word_lists)) > 1
            and len({words[end].rstrip(_SEPARATORS) for words in word_lists}) == 1
        ):
            for words in word_lists:
                del words[end]
    return ["".join(words).rstrip(_SEPARATORS) for words in word_lists]


def _require_two_classes(labels: Sequence[str], first: Member, layout: str) -> None:
    if len(set(labels)) < 2:
        raise FedpipeError(
            f"`source` gives only the class {labels[0]!r}, from {first.label}. It needs {layout}."
        )


def read_class_folders(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    # The last two pieces of a name are a class and a text, even if they are called "test".
    found = corpus_files(
        paths, options, part=lambda name: part_in_name("/".join(name.split("/")[:-2]))
    )
    labels: dict[Member, str] = {}
    for group in found.values():
        labels |= _class_folders(group)
    files = {
        part: [member for member in group if member in labels] for part, group in found.items()
    }
    unlabelled = sum(map(len, found.values())) - sum(map(len, files.values()))
    _require_two_classes(
        list(labels.values()), next(iter(labels)), "a folder of texts for each class"
    )

    def examples(file: TextFile, part: str) -> Iterator[Example]:
        if not (text := "".join(lines := _document(file))).strip():
            file.reject(1, "empty file", "the file is empty.")
        else:
            body = _body(lines) if options["remove_headers"] else text
            yield Example([body], labels[file.member])

    dropped = Counter({"a file in no class folder": unlabelled})
    return _with_path_labels(read_files(files, options, examples, dropped))


def _class_folders(files: Sequence[Member]) -> dict[Member, str]:
    """Return each file's class: its folder at the depth of most files. Higher files get none."""
    depth = Counter(member.name.count("/") for member in files).most_common(1)[0][0]
    if depth == 0:  # `source` lists the class folders themselves
        tops = (Path(member.label).absolute().parents[member.name.count("/")] for member in files)
        return {member: top.name for member, top in zip(files, tops, strict=True)}
    return {
        member: member.name.split("/")[depth - 1]
        for member in files
        if member.name.count("/") >= depth
    }


def _document(file: TextFile) -> list[str]:
    lines, size = [], 0
    for number, line in enumerate(file.lines(), 1):
        lines.append(line.rstrip("\r\n") + "\n")
        if (size := size + len(line)) > MAX_LINE_BYTES:
            raise FedpipeError(
                f"{file.at(number)}: the text passes the limit of {MAX_LINE_BYTES:,} characters. "
                "If each line is a text, use `format: class_files`."
            )
    return lines


def _body(lines: list[str]) -> str:
    """Return a message without its mail headers, which end at the first empty line."""
    if not _HEADER_LINE.match(lines[0]):
        return "".join(lines)
    gap = next((index for index, line in enumerate(lines) if not line.strip()), len(lines))
    return "".join(lines[gap + 1 :])


def read_label_lines(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    def part(name: str) -> str | None:
        return "test" if "trec_10." in name.lower() else part_in_name(name)  # TREC's own test file

    return read_files(corpus_files(paths, options, part=part), options, _label_lines)


def _label_lines(file: TextFile, part: str) -> Iterator[Example]:
    separator = None
    for index, (number, line) in enumerate(nonblank_lines(file)):
        if index == 0 and "\t" in line.strip():  # then a label may hold spaces
            separator = "\t"
        label, *text = (piece.strip() for piece in line.split(separator, 1))
        if index == 0 and label.lower() in _LABEL_HEADINGS:
            file.dropped["a header"] += 1
        elif line.startswith(("# ", "// ")):
            file.dropped["a comment"] += 1
        elif not label or not any(text):
            gap = "tab" if separator else "space"
            file.reject(number, "no label or no text", f"it needs a label, a {gap} and a text.")
        elif label.startswith(_FASTTEXT) and file.options.get("task") == "multilabel":
            labels = _FASTTEXT_LABEL.findall(line)
            yield Example([_FASTTEXT_LABEL.sub("", line).strip()], labels)
        elif text[0].startswith(_FASTTEXT):
            file.reject(number, "several labels", "it has several labels. Set `task: multilabel`.")
        else:
            label = label.removeprefix(_FASTTEXT)
            is_coarse = file.options["granularity"] == "coarse"
            yield Example(text, (is_coarse and label.partition(":")[0]) or label)


CLASS_FILES = Format(read_class_files, CORPUS_OPTIONS, always_text)
CLASS_FOLDERS = Format(read_class_folders, FOLDER_OPTIONS, always_text)
LABEL_LINES = Format(read_label_lines, LINE_OPTIONS, always_text)
