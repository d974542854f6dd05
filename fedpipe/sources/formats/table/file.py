"""One file of a table while it is read, as the CSV, JSON and Parquet readers share it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fedpipe.sources.formats.table.columns import Columns
from fedpipe.sources.formats.text_file import TextFile

HEAD_LINES = 100  # the names of the columns are looked for in so many lines

# A row's line, and its cells in the order of `Columns.names`.
Record = tuple[int, Sequence[Any]]


@dataclass
class TableFile(TextFile):
    columns: Columns  # they belong to the whole source
    unit: str = "line"
    decimal: str | None = None  # None: a point, and no comma is allowed in a number

    def at(self, line: int) -> str:
        return f"{self.member.label}, {self.unit} {line}"
