"""One file of a table while it is read, as the CSV, JSON and Parquet readers share it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fedpipe.sources.formats.table.columns import WantedColumns
from fedpipe.sources.formats.text_file import TextFile

HEAD_LINES = 100  # how many lines are searched for the columns' names

# A row's line number, and its cells in the order of `WantedColumns.names`.
NumberedRow = tuple[int, Sequence[Any]]


class Block(NamedTuple):
    """Consecutive rows of a file, column by column."""

    lines: Sequence[int]
    columns: list[Sequence[Any]]  # in the order of `WantedColumns.names`

    def take(self, rows: Sequence[int]) -> "Block":
        if len(rows) == len(self.lines):
            return self
        lines, *columns = ([cells[row] for row in rows] for cells in (self.lines, *self.columns))
        return Block(lines, [*columns])


@dataclass
class TableFile(TextFile):
    """A file of a table. `unit` is what messages call a position in it: line or row."""

    columns: WantedColumns  # shared by all files of the source
    unit: str = "line"
    decimal: str | None = None  # None: a point, and no comma is allowed in a number
    # The names of the classes or labels in their own order, if the file states them.
    classes: list[str] | None = None
    # A reader may offer its first rows as blocks. Its rows then go on after the `lines_done`.
    first_blocks: Iterable[Block] = ()
    lines_done: int = 0
    is_read: bool = False  # whether the blocks reached the file's end

    def at(self, line: int) -> str:
        return f"{self.member.label}, {self.unit} {line}"
