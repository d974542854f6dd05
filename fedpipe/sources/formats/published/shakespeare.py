"""LEAF's Shakespeare as one CSV file: a role, 80 characters, and the character that follows.

The `table` format cannot read it, since that trims cells, and here the commonest label is a space.
"""

import csv
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.members import Member
from fedpipe.sources.formats.blocks import text_blocks
from fedpipe.sources.formats.text_file import EMPTY, text_lines
from fedpipe.sources.parts import find_files, group_by_part
from fedpipe.sources.raw import Format, Paths, RawDataset, always_text

_COLUMNS = "y", "character_id", "x"


def read_shakespeare(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    found = find_files(paths, lambda member: member.basename.endswith(".csv"), "CSV file")
    dropped: Counter[str] = Counter()
    blocks = (
        block
        for part, group in group_by_part(found).items()
        for member in group
        for block in text_blocks(part, _rows(member, dropped))
    )
    return RawDataset(blocks, tokenizer="characters", dropped=dropped)


def _rows(member: Member, dropped: Counter[str]) -> Iterator[tuple[str, str, str]]:
    rows = csv.reader(text_lines(member), strict=True)
    try:
        header = next(rows, [])
        if not set(_COLUMNS) <= set(header):
            raise csv.Error("a column is missing")
        label, role, text = map(header.index, _COLUMNS)
        for row in rows:
            if not any(row):
                dropped[EMPTY] += 1
            elif len(row) != len(header):
                raise csv.Error(f"{len(row)} cells, where the header has {len(header)}")
            elif not (row[label] and row[role]):
                dropped["no user" if row[label] else "no label"] += 1
            else:
                yield row[label], row[role], row[text]
    except csv.Error as error:
        raise FedpipeError(
            f"{member.label}, line {rows.line_num}: {error}. The file must be CSV with the columns "
            "character_id, x and y. For LEAF's JSON, set `format: leaf` and `text: characters`."
        ) from error


SHAKESPEARE = Format(read_shakespeare, {}, always_text)
