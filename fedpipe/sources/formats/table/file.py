"""One file of a table while it is read, as the CSV, JSON and Parquet readers share it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fedpipe.sources.formats.table.columns import WantedColumns
from fedpipe.sources.formats.text_file import TextFile

HEAD_LINES = 100  # how many lines are searched for the columns' names

# A row's line number, and its cells in the order of `WantedColumns.names`.
NumberedRow = tuple[int, Sequence[Any]]


@dataclass
class TableFile(TextFile):
    """A file of a table. `unit` is what messages call a position in it: line or row."""

    columns: WantedColumns  # shared by all files of the source
    unit: str = "line"
    decimal: str | None = None  # None: a point, and no comma is allowed in a number
    # The names of the classes or labels in their own order, if the file states them.
    classes: list[str] | None = None

    def at(self, line: int) -> str:
        return f"{self.member.label}, {self.unit} {line}"
