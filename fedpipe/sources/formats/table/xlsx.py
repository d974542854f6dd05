"""Reads a table from an Excel workbook, through openpyxl."""

import datetime
import re
import zipfile
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.options import Option, Options
from fedpipe.sources.archives.decompression import check_inflation
from fedpipe.sources.archives.memory import each_capped
from fedpipe.sources.formats.cells import Block
from fedpipe.sources.formats.csv_file import HEAD_LINES, without_layout_rows
from fedpipe.sources.formats.table.file import TableFile, blocks_of
from fedpipe.sources.formats.text_file import EMPTY, TITLE
from fedpipe.sources.names import name_of

SHEET_OPTIONS: Options = {
    "sheet": Option(str, "The sheet of a workbook. Default: the one that has the columns."),
}

MAX_ROWS = 1 << 20  # as in Excel
_INFLATION_LIMITS = 32 << 20, 100  # stricter than for other archives, since XML is slow to parse

_REMEDY = "Save the sheet as CSV UTF-8, and name that file in `source`."
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})"')


def read_xlsx(file: TableFile) -> Iterator[Block]:
    from openpyxl import load_workbook

    def blocks() -> Iterator[Block]:
        with file.member.on_disk() as path, open(path, "rb") as stream:  # noqa: PTH123
            inflated = sum(entry.file_size for entry in zipfile.ZipFile(stream).infolist())
            check_inflation(file.member.label, file.member.size, inflated, *_INFLATION_LIMITS)
            book = load_workbook(stream, read_only=True, data_only=True, keep_links=False)
            sheet = _choose_sheet(book, file)
            yield from _blocks(file, _fill_merged(_rows(sheet, file), sheet))

    file.unit = "row"
    return each_capped(blocks(), file.member, "an Excel workbook", _REMEDY)


def _blocks(file: TableFile, rows: Iterator[list[Any]]) -> Iterator[Block]:
    head = list(islice(rows, HEAD_LINES)) or [[]]
    above = first = 0
    if not (header := file.options["columns"]):
        found = [file.columns.found_in(_names(row)) + bool(row) for row in head]
        above = found.index(max(found))
        header, first = _names(head[above]), above + 1
    wanted, width = file.columns.locate(header, file.at(above + 1)), len(header)
    file.dropped[TITLE] += above
    order = [*wanted, *sorted(set(range(width)).difference(wanted))]

    def padded() -> Iterator[tuple[int, list[Any]]]:
        for number, row in enumerate(chain(head[first:], rows), first + 1):
            if not row:
                file.dropped[EMPTY] += 1
            elif len(row) > width and not first:
                message = f"{len(row)} cells, but there are {width} `columns`."
                file.reject(number, "wrong number of cells", message)
            else:
                yield number, row[:width] + [None] * (width - len(row))

    for cells in blocks_of(padded()):
        if len(block := without_layout_rows(file, cells, header, wanted)):
            yield Block(block.lines, [block.columns[index] for index in order])


def _names(row: list[Any]) -> list[str]:
    return [cell if isinstance(cell, str) else name_of(cell) for cell in row]


def _choose_sheet(workbook: Any, file: TableFile) -> Any:
    """Return the sheet that the config names, or else the visible one that has the columns."""
    sheets = {sheet.title: sheet for sheet in workbook.worksheets}
    if name := file.options.get("sheet"):
        if name not in sheets:
            raise FedpipeError(f"{file.member.label}: {unknown_name('`sheet`', name, sheets)}")
        return sheets[name]
    best = {}
    for name, sheet in sheets.items():
        head = list(map(_names, islice(_rows(sheet, file), HEAD_LINES)))
        if sheet.sheet_state == "visible" and any(head):
            best[name] = file.options["columns"] or max(head, key=file.columns.found_in)
    if not best:
        raise FedpipeError(f"{file.member.label} is empty. Check `source` and `sheet`.")
    if len(whole := [name for name in best if file.columns.are_all_in(best[name])]) > 1:
        raise FedpipeError(
            f"{file.member.label}: the sheets {', '.join(map(repr, whole))} all have the columns. "
            "Set `sheet` to one; or, to read several, save each as a file."
        )
    return sheets[max(best, key=lambda name: file.columns.found_in(best[name]))]


def _rows(sheet: Any, file: TableFile) -> Iterator[list[Any]]:
    """Yield every row's values, without the empty cells at its end."""
    sheet.reset_dimensions()  # some programs state too few, and openpyxl would stop there
    size = 0
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if number > MAX_ROWS:
            raise FedpipeError(
                f"{file.member.label} has more than the limit of {MAX_ROWS:,} rows. Save the "
                "table as CSV or Parquet."
            )
        row = list(map(_value, values))
        # A text is stored once however many cells hold it, and an empty cell is not stored.
        size += 8 * len(row) + sum(len(cell) for cell in row if type(cell) is str)
        check_inflation(file.member.label, file.member.size, size)
        while row and row[-1] in (None, ""):
            row.pop()
        yield row


def _value(cell: Any) -> Any:
    if isinstance(cell, str):
        return cell.replace("_x000D_", "")  # Excel's carriage return
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        return str(cell).removesuffix(" 00:00:00")  # Excel has no date without a time
    return cell


def _fill_merged(rows: Iterable[list[Any]], sheet: Any) -> Iterator[list[Any]]:
    """Repeat a merged cell's value in the rows that it spans, as for a site's name.

    The ranges follow the rows in the file, and openpyxl tells them only if it holds all cells.
    """
    from openpyxl.utils import column_index_from_string

    starts: dict[int, dict[int, int]] = {}  # each range's last row, by its first and its column
    with sheet._get_source() as xml:
        text = b""
        while chunk := xml.read(1 << 20):
            for letters, first, last in _MERGED.findall(text := text[-64:] + chunk):
                column = column_index_from_string(letters.decode()) - 1
                starts.setdefault(int(first), {})[column] = int(last)
    spanning: dict[int, tuple[int, Any]] = {}  # by column: the last row, and the value
    for number, row in enumerate(rows, 1):
        spanning = {column: span for column, span in spanning.items() if span[0] >= number}
        for column, (_, value) in spanning.items():
            row += [None] * (column + 1 - len(row))
            row[column] = value
        spanning |= {
            k: (last, row[k]) for k, last in starts.get(number, {}).items() if k < len(row)
        }
        yield row
