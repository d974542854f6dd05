"""Reads a table from an Excel workbook, through openpyxl.

The sheet is copied to a temporary CSV file, so that titles, empty rows and repeated headers are
treated as they are when Excel saves it as CSV.
"""

import csv
import datetime
import io
import re
import tempfile
import warnings
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.options import Option, Options, Text
from fedpipe.sources.archives.decompression import check_inflation
from fedpipe.sources.formats.table.csv_tsv import MAX_CELL_CHARACTERS, read_csv
from fedpipe.sources.formats.table.file import HEAD_LINES, NumberedRow, TableFile
from fedpipe.sources.formats.table.xlsx_limits import WorkbookZip

SHEET_OPTIONS: Options = {
    "sheet": Option(Text(), "The sheet of a workbook. Default: the one that has the columns."),
}

MAX_ROWS = 1 << 20  # as in Excel

_SMALLEST_ZIP = 100
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})"')
_AS_COPIED = {"delimiter": ",", "quotes": True, "encoding": "utf-8"}


@dataclass
class _Copy:
    """A sheet as a CSV file."""

    size: int = 0
    width: int = 0
    has_fractions: bool = False  # in cells that hold numbers, not text
    continued_lines: list[int] = field(default_factory=list)  # after a line break within a cell


def read_xlsx(file: TableFile) -> Iterator[NumberedRow]:
    """Yield each row's number in its sheet, and its wanted cells."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    file.unit = "row"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sheet.csv")
        with file.member.open() as stream, _explained(file):
            copy = _write_csv(_choose_sheet(_workbook(stream, file), file), file, path)
        text = replace(
            file,
            member=replace(
                file.member, name=path.name, size=copy.size, _open=partial(io.FileIO, path)
            ),
            options={**file.options, **_AS_COPIED},
            decimal=file.decimal or ("." if copy.has_fractions else None),
        )
        for line, cells in read_csv(text):
            file.decimal = text.decimal
            yield line - bisect_right(copy.continued_lines, line), cells


@contextmanager
def _explained(file: TableFile) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it skips
            yield
    except Exception as error:  # openpyxl lets every kind through
        for cause in (error, error.__cause__):  # and wraps a ValueError in one of its own
            if isinstance(cause, FedpipeError):
                raise cause from None
        if isinstance(error, OSError) and error.errno:
            raise
        raise FedpipeError(
            f"{file.member.label} cannot be read as an Excel workbook ({error}). Save the sheet as "
            "CSV UTF-8, and name that file in `source`."
        ) from error


def _workbook(stream: IO[bytes], file: TableFile) -> Any:
    from openpyxl.reader.excel import ExcelReader

    if len(stream.read(_SMALLEST_ZIP)) < _SMALLEST_ZIP:  # zipfile would seek before its start
        raise EOFError("it is cut short")
    # What `load_workbook` does, with an archive that enforces the limits.
    reader = ExcelReader(stream, read_only=True, data_only=True, keep_links=False)
    reader.archive = WorkbookZip(stream, file.member)
    reader.read()
    return reader.wb


def _choose_sheet(workbook: Any, file: TableFile) -> Any:
    """Return the sheet that the config names, or else the visible one that has the columns."""
    sheets = {sheet.title: sheet for sheet in workbook.worksheets}
    if name := file.options.get("sheet"):
        if name not in sheets:
            raise FedpipeError(f"{file.member.label}: {unknown_name('`sheet`', name, sheets)}")
        return sheets[name]
    found = {}
    for name, sheet in sheets.items():
        head = [[_text(cell) for cell in row] for row in islice(_rows(sheet, file), HEAD_LINES)]
        if sheet.sheet_state == "visible" and any(head):
            headers = [file.options["columns"]] if file.options["columns"] else head
            found[name] = max(map(file.columns.found_in, headers))
    if not found:
        raise FedpipeError(f"{file.member.label} is empty. Check `source` and `sheet`.")
    best = [name for name in found if found[name] == max(found.values())]
    if len(best) > 1 and found[best[0]] == len(file.columns.names):
        raise FedpipeError(
            f"{file.member.label}: the sheets {', '.join(map(repr, best))} all have the columns. "
            "Set `sheet` to one; or, to read several, save each as a file."
        )
    return sheets[best[0]]


def _rows(sheet: Any, file: TableFile) -> Iterator[list[Any]]:
    """Yield every row's values, without the empty cells at its end."""
    sheet.reset_dimensions()  # some programs state too few, and openpyxl would stop there
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if number > MAX_ROWS:
            raise FedpipeError(
                f"{file.member.label} has more than the limit of {MAX_ROWS:,} rows. Save the "
                "table as CSV or Parquet."
            )
        row = list(values)
        while row and row[-1] in (None, ""):
            row.pop()
        yield row


def _fill_merged(rows: Iterable[list[Any]], sheet: Any) -> Iterator[list[Any]]:
    """Repeat a merged cell's value in the rows that it spans, as for a site's name."""
    starts = _merged_downwards(sheet)
    spanning: dict[int, tuple[int, Any]] = {}  # by column: the last row, and the value
    for number, row in enumerate(rows, 1):
        spanning = {column: span for column, span in spanning.items() if span[0] >= number}
        for column, (_, value) in spanning.items():
            row += [None] * (column + 1 - len(row))
            row[column] = value
        for column, last in starts.get(number, {}).items():
            if column < len(row):
                spanning[column] = last, row[column]
        yield row


def _merged_downwards(sheet: Any) -> dict[int, dict[int, int]]:
    """Return the last row of each merged range, by its first row and its column's index.

    They follow the rows in the file, and openpyxl tells them only if it holds all cells at once.
    """
    from openpyxl.utils import column_index_from_string

    found: dict[int, dict[int, int]] = {}
    with sheet._get_source() as xml:
        tail = b""
        while chunk := xml.read(1 << 20):
            for letters, first, last in _MERGED.findall(text := tail + chunk):
                if int(first) < int(last) <= MAX_ROWS:
                    column = column_index_from_string(letters.decode()) - 1
                    found.setdefault(int(first), {})[column] = int(last)
            tail = text[-64:]
    return found


def _write_csv(sheet: Any, file: TableFile, path: Path) -> _Copy:
    """Write the sheet with the same number of cells in each row, as Excel does."""
    copy, mark = _Copy(), file.decimal or "."
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as ragged:
        writer = csv.writer(ragged)
        for number, row in enumerate(_fill_merged(_rows(sheet, file), sheet), 1):
            copy.width = max(copy.width, len(row))
            copy.has_fractions |= any(type(cell) is float and cell % 1 for cell in row)
            cells = [_text(cell, mark) for cell in row]
            # A text is stored once, however many cells hold it.
            copy.size += sum(map(len, cells))
            check_inflation(file.member.label, file.member.size, copy.size + copy.width * number)
            writer.writerow(cells)
        ragged.seek(0)
        with path.open("w", encoding="utf-8", newline="") as padded:
            rows, writer, line = csv.reader(ragged), csv.writer(padded), 1
            for cells in rows:
                writer.writerow(cells + [""] * (copy.width - len(cells)))
                copy.continued_lines += range(line + 1, line := rows.line_num + 1)
    copy.size = path.stat().st_size
    return copy


def _text(cell: Any, decimal_mark: str = ".") -> str:
    if isinstance(cell, float):  # Excel has no other kind of number
        return repr(cell).removesuffix(".0").replace(".", decimal_mark)
    if isinstance(cell, datetime.datetime):  # nor a date without a time
        return str(cell).removesuffix(" 00:00:00")
    if isinstance(cell, bool):
        return str(cell).lower()
    return "" if cell is None else str(cell).replace("_x000D_", "")  # its carriage return
