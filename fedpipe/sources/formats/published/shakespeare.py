"""LEAF's Shakespeare as one CSV file: a role, 80 characters, and the character that follows.

The `table` format cannot read it, since that trims cells, and here the commonest label is a space.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.sources.formats.csv_file import find_columns, read_rows
from fedpipe.sources.formats.text_file import TextFile
from fedpipe.sources.parts import find_files, group_by_part
from fedpipe.sources.raw import Format, Paths, RawDataset, Rows, always_text

_COLUMNS = ["y"], ["characterid"], ["x"]


def read_shakespeare(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    found = find_files(paths, lambda member: member.basename.endswith(".csv"), "CSV file")
    dropped: Counter[str] = Counter()
    blocks = (
        block
        for part, group in group_by_part(found).items()
        for member in group
        for block in _blocks(part, TextFile(member, dropped=dropped))
    )
    return RawDataset(blocks, tokenizer="characters", dropped=dropped, labels_are_text=True)


def _blocks(part: str, file: TextFile) -> Iterator[Rows]:
    if not (found := find_columns(file, _COLUMNS)):
        raise FedpipeError(
            f"{file.member.label} must be CSV with the columns character_id, x and y. For LEAF's "
            "JSON, set `format: leaf` and `text: characters`."
        )
    for block in read_rows(file, replace(found[0], trim=False), found[1]):
        labels, roles, texts = (cells.tolist() for cells in block.columns[:3])
        yield Rows(part, labels, roles, texts=(texts,))


SHAKESPEARE = Format(read_shakespeare, {}, always_text)
