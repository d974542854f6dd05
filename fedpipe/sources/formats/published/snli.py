"""The `snli` format: the official JSONL or TXT files, or InferSent's tokenized s1, s2, labels."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import repeat
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.members import Member
from fedpipe.sources.formats.blocks import text_blocks
from fedpipe.sources.formats.cells import is_blank
from fedpipe.sources.formats.csv_file import detect_quotes, find_columns, read_rows
from fedpipe.sources.formats.text_file import TextFile
from fedpipe.sources.parts import find_files, group_by_part, part_in_name, unique_file
from fedpipe.sources.raw import Format, Paths, RawDataset, always_text

CLASSES = "entailment", "neutral", "contradiction"

# The numbers are InferSent's, which the copies on dataset hubs follow.
_LABELS = {key: name for number, name in enumerate(CLASSES) for key in (name, str(number))}
_NO_MAJORITY = "-", "-1"
_KEYS = ("gold_label", "sentence1", "sentence2"), ("label", "premise", "hypothesis")
_COLUMNS = ("goldlabel", "label"), ("sentence1", "premise"), ("sentence2", "hypothesis")
_TOKENIZED = re.compile(r"(labels|s1|s2)\.(train|dev|val|valid|test)(\.txt)?")

# A row's file and line number, for messages; then the label and the two sentences.
_Pair = tuple[Member, int, str, str, str]


def read_snli(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    what = "SNLI files (snli_1.0_train.jsonl or .txt, or s1.train, s2.train and labels.train)"
    parts = group_by_part(find_files(paths, _wanted, what))
    raw = {part: [file for file in group if not _role(file)] for part, group in parts.items()}
    tokenized = not all(raw.values())
    if tokenized:
        pairs = {part: _from_three_files(group) for part, group in parts.items()}
    else:
        pairs = {part: _from_raw(group) for part, group in raw.items()}
    dropped: Counter[str] = Counter()
    blocks = (rows for part in pairs for rows in text_blocks(part, _usable(pairs[part], dropped)))
    tokenizer = "whitespace" if tokenized else "treebank"
    return RawDataset(blocks, CLASSES, tokenizer=tokenizer, dropped=dropped)


def _wanted(member: Member) -> object:
    known = member.basename.endswith((".jsonl", ".txt", ".tsv", ".csv"))
    return _role(member) or (known and part_in_name(member.basename))


def _role(member: Member) -> str | None:
    """Return s1, s2 or labels for one of InferSent's files, and None for any other file."""
    match = _TOKENIZED.fullmatch(member.basename)
    return match[1] if match else None


def _usable(pairs: Iterable[_Pair], dropped: Counter[str]) -> Iterator[tuple[str, None, str, str]]:
    for member, number, raw_label, first, second in pairs:
        label = raw_label.strip().lower()
        if label in _LABELS:
            yield _LABELS[label], None, first, second
        elif label in _NO_MAJORITY:
            dropped["no majority label"] += 1
        elif not label:
            dropped["no label"] += 1
        else:
            raise FedpipeError(
                f"{member.label}, line {number}: the label {raw_label[:40]!r} is none of "
                f"{', '.join(CLASSES)} and -. For other labels use `format: table`."
            )


def _from_raw(group: list[Member]) -> Iterator[_Pair]:
    """Yield the pairs of JSONL or text files. Of files that differ only in suffix, one is read."""
    for stem in dict.fromkeys(member.basename.rpartition(".")[0] for member in group):
        same = [member for member in group if member.basename.rpartition(".")[0] == stem]
        if jsonl := [member for member in same if member.basename.endswith((".jsonl", ".json"))]:
            yield from _from_jsonl(unique_file(jsonl, stem))
        else:
            copies = [member for member in same if member.basename == same[0].basename]
            yield from _from_table(unique_file(copies, stem))


def _from_jsonl(member: Member) -> Iterator[_Pair]:
    for number, line in enumerate(TextFile(member).lines(), 1):
        if is_blank(line):
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise FedpipeError(
                f"{member.label}, line {number}: not a whole JSON object ({error}). Correct the "
                "line, or download the file again."
            ) from error
        match [[row.get(key) for key in keys] for keys in _KEYS if isinstance(row, dict)]:
            case [[label, str(first), str(second)], _] | [_, [label, str(first), str(second)]] if (
                label is not None
            ):
                yield member, number, str(label), first, second
            case _:
                raise FedpipeError(
                    f"{member.label}, line {number}: a row needs the texts {', '.join(_KEYS[0])}. "
                    "For other keys use `format: table`."
                )


def _from_table(member: Member) -> Iterator[_Pair]:
    if not (found := find_columns(file := TextFile(member), _COLUMNS)):
        raise FedpipeError(
            f"{member.label} has no header with {', '.join(_KEYS[0])}. Check that it is an SNLI "
            "file. For other columns use `format: table`."
        )
    layout, wanted = found
    # Quote marks are text in the official file, and enclose cells in a spreadsheet's.
    quotes = layout.delimiter != "\t" or detect_quotes(file, layout) is True
    for block in read_rows(file, replace(layout, quotes=quotes, trim=False), wanted):
        columns = (cells.tolist() for cells in block.columns[:3])
        yield from zip(repeat(member), block.lines.tolist(), *columns, strict=False)


def _from_three_files(group: list[Member]) -> Iterator[_Pair]:
    files = []
    for role in ("labels", "s1", "s2"):
        if not (candidates := [member for member in group if _role(member) == role]):
            raise FedpipeError(
                f"{group[0].label} comes without a file {role}.*. Give every part as s1, s2 and "
                "labels files, or every part as JSONL or TXT."
            )
        files.append(unique_file(candidates, role))
    columns = [[line.rstrip("\r\n") for line in TextFile(member).lines()] for member in files]
    rows = max((n for column in columns for n, line in enumerate(column, 1) if line), default=0)
    for member, column in zip(files, columns, strict=True):
        if len(column) < rows:
            raise FedpipeError(
                f"{member.label} has {len(column):,} lines, but a file that goes with it has "
                f"{rows:,}. The s1, s2 and labels files need one line for each pair."
            )
    for number, (label, first, second) in enumerate(zip(*columns, strict=False), 1):
        if label or first or second:
            yield files[0], number, label, first, second


SNLI = Format(read_snli, {}, always_text)
