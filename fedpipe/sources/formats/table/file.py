"""One file of a table while it is read.

A reader takes a `TableFile` and yields blocks. Their first columns are those of
`WantedColumns.names`, and any further ones are not wanted.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from fedpipe.sources.formats.blocks import in_blocks
from fedpipe.sources.formats.cells import Block
from fedpipe.sources.formats.table.columns import WantedColumns
from fedpipe.sources.formats.text_file import TextFile


@dataclass(kw_only=True)
class TableFile(TextFile):
    """All but `columns` are the reader's to set, before its first block."""

    columns: WantedColumns  # shared by all files of the source
    delimiter: str | None = None  # of CSV, which alone does not tell text from numbers
    # The names of the classes or labels in their own order, if the file stores their numbers.
    classes: list[str] | None = None
    categorical: set[str] = field(default_factory=set)  # the columns that the file declares so
    index_columns: Sequence[str] = ()  # those that pandas saved as the index


def blocks_of(rows: Iterable[tuple[int, Sequence[Any]]]) -> Iterator[Block]:
    """Yield numbered rows of equal length in blocks."""

    def size(row: tuple[int, Sequence[Any]]) -> int:
        return len(row[1]) + (len(last) if type(last := row[1][-1]) in (str, list) else 0)

    return map(Block.of_rows, in_blocks(rows, size))
