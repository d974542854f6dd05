"""Reads a table from a CSV or TSV file, through the standard library's `csv` module."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, takewhile, tee
from operator import itemgetter
from typing import TYPE_CHECKING

from fedpipe.errors import FedpipeError
from fedpipe.sources.formats.header import (
    DELIMITERS,
    Header,
    HeaderMatch,
    RowSplitter,
    closest_header,
    find_delimiters,
    find_header,
    split_csv_rows,
)
from fedpipe.sources.formats.table.columns import normalize_column
from fedpipe.sources.formats.table.file import HEAD_LINES, NumberedRow, TableFile
from fedpipe.sources.formats.table.numbers import detect_decimal_mark
from fedpipe.sources.formats.table.plain_csv import plain_blocks
from fedpipe.sources.formats.text_file import EMPTY

if TYPE_CHECKING:
    from _csv import Reader

MAX_CELL_CHARACTERS = 16 << 20


@dataclass(frozen=True)
class _CsvLayout:
    """How one file is written: its delimiter, header and quoting."""

    delimiter: str
    header: list[str]
    start: int  # the number of lines above the header
    quotes: bool
    tabs_are_spaces: bool = False  # as in UCI's aligned columns of numbers

    def rows(self, lines: Iterable[str]) -> "Reader":
        return csv.reader(
            islice(_tabs_as_spaces(lines) if self.tabs_are_spaces else lines, self.start, None),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )


def read_csv(file: TableFile) -> Iterator[NumberedRow]:
    """Return each data row's line number and wanted cells.

    The header, delimiter, quoting and decimal mark are detected, unless the config sets them.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    options = file.options
    head = list(islice(file.lines(), HEAD_LINES))
    quotes = options["quotes"] is not False
    split = partial(split_csv_rows, quotes=quotes)
    if options["columns"]:
        delimiter = options["delimiter"] or _delimiter_without_header(file, head, split)
        titles = _title_lines(head, delimiter, len(options["columns"]))
        layout = _CsvLayout(delimiter, options["columns"], titles, quotes)
        file.dropped["above the header"] += titles
        indices = file.columns.locate(layout.header, f"{file.member.label}, in `columns`")
    else:
        _refuse_arff(file, head)
        header = _find_header(file, head, split)
        cells = _without_comment_mark(header, head, split)
        layout = _CsvLayout(header.delimiter, cells, header.lines_above, quotes)
        hint = (
            " If the file has no header, name its `columns`; if it is split wrongly, set "
            "`delimiter` or `encoding`."
        )
        indices = file.columns.locate(layout.header, file.at(layout.start + 1), hint)
        file.dropped["above the header"] += layout.start
    if layout.delimiter == " " and options["features"]:
        layout = replace(layout, tabs_are_spaces=True)
    if options["quotes"] is None and layout.delimiter == "\t":
        layout = replace(layout, quotes=_tabs_are_quoted(file, layout))
    if not options["columns"] and _has_row_names(layout, head):
        layout, indices = replace(layout, header=["", *layout.header]), [i + 1 for i in indices]
    if (options["features"] or options.get("task") == "regression") and not file.decimal:
        preview = replace(file, dropped=Counter())
        file.decimal = detect_decimal_mark(
            _data_rows(preview, layout, indices), file, layout.delimiter
        )
    elif layout.delimiter == ";":
        file.decimal = file.decimal or ","  # for labels such as 1,0
    has_one_line = not {"\r", "\n"} & set("".join(layout.header))
    if options["features"] and file.decimal != "," and has_one_line:
        file.lines_done = layout.start + (not options["columns"])
        file.first_blocks = plain_blocks(file, layout.delimiter, layout.header, indices)
    return _data_rows(file, layout, indices)


def _refuse_arff(file: TableFile, head: list[str]) -> None:
    """Its `@attribute` lines would pass for a header."""
    lines = chain(head, file.lines())  # opened again only if the whole head is comments
    first = next((line for line in lines if line.strip()[:1] not in ("", "%")), "")
    if first.lower().split()[:1] == ["@relation"]:
        raise FedpipeError(
            f"{file.member.label} is in Weka's ARFF, and not a table that fedpipe reads. Save it "
            "as CSV, with Weka or with scipy.io.arff and pandas."
        )


def _find_header(file: TableFile, head: list[str], split: RowSplitter) -> Header:
    """Return the first row that has every wanted column, or else the row that comes closest."""
    wanted, delimiters = file.columns, file.options["delimiter"] or DELIMITERS

    def match(row: Header) -> HeaderMatch:
        has_all = wanted.found_in(row.cells) == len(wanted.names)
        return HeaderMatch.YES if has_all else HeaderMatch.NO

    header = find_header(head, match, split, delimiters)
    if not header and not file.options["delimiter"] and not file.options["text"]:
        header = find_header(head, match, split, " ")  # as R's write.table and numpy's savetxt do
    return header or closest_header(head, wanted.found_in, split, delimiters)


def _without_comment_mark(header: Header, head: list[str], split: RowSplitter) -> list[str]:
    """Return the header's cells without the `#` of numpy's savetxt, unless it heads a column."""
    if header.delimiter != " " or header.cells[:1] != ["#"]:
        return header.cells
    row = next(split(head[header.lines_above + 1 :], " "), [])
    return header.cells[len(row) == len(header.cells) - 1 :]


def _tabs_as_spaces(lines: Iterable[str]) -> Iterator[str]:
    return (line.replace("\t", " ") for line in lines)


def _has_row_names(layout: _CsvLayout, head: list[str]) -> bool:
    """Return whether each row starts with a name that the header lacks, as R writes by default."""
    lines = [line for line in head[layout.start + 1 :] if line.strip()]
    rows = list(split_csv_rows(lines, layout.delimiter, layout.quotes))
    rows = rows[:-1] if len(head) == HEAD_LINES else rows  # the last may be cut within a cell
    if not rows or any(len(row) != len(layout.header) + 1 for row in rows):
        return False
    names = [row[0] for row in rows]
    # Rows that all end in a delimiter, or whose texts all hold one, are as long.
    is_name = lines[0].startswith('"') or all(map(str.isdecimal, names))
    return is_name and len(set(names)) == len(names) and any(row[-1] for row in rows)


def _title_lines(head: list[str], delimiter: str, width: int) -> int:
    """Return how many lines of a file without a header come before its rows, as titles do."""
    above = list(takewhile(lambda line: delimiter not in line and '"' not in line, head))
    return len(above) if width > 1 and len(above) < len(head) and any(map(str.strip, above)) else 0


def _delimiter_without_header(file: TableFile, head: list[str], split: RowSplitter) -> str:
    """Return the delimiter that most often gives a row as many cells as there are `columns`."""
    width = len(file.options["columns"])
    best = find_delimiters(head, lambda rows: sum(len(row) == width for row in rows), split)
    if not best and file.options["features"]:
        rows = split((line.strip() for line in _tabs_as_spaces(head)), " ")
        best = [" "] * any(len(row) == width for row in rows)
    # Texts seldom contain a tab, and often a comma or a semicolon.
    if len(best) != 1 and "\t" not in best:
        raise FedpipeError(
            f"{file.at(1)}: {'several delimiters give' if best else 'no usual delimiter gives'} "
            f"the {width} cells of `columns`. Set `delimiter`, and name every column."
        )
    return best[0]


def _tabs_are_quoted(file: TableFile, layout: _CsvLayout) -> bool:
    """Return whether a TSV file's quote marks enclose cells (Excel, pandas) or are plain text.

    Taking plain text for quoting would merge the rows between two quote marks. The first row that
    only one of the two conventions could have produced decides.
    """
    parsed, raw_lines = tee(file.lines())
    rows, raw_lines = layout.rows(parsed), islice(raw_lines, layout.start, None)
    done, ambiguous_line = 0, None
    try:
        for row in rows:
            lines = list(islice(raw_lines, rows.line_num - done))
            start, done = done, rows.line_num
            if '"' not in lines[0]:
                continue
            cells = [cell.lstrip(" ") for cell in lines[0].rstrip("\r\n").split("\t")]
            if any("\t" in cell for cell in row):
                return len(cells) != len(layout.header)
            if len(lines) > 1:
                return True
            if any('"' in cell and not cell.startswith('"') for cell in cells):
                return False
            if any('"' in cell for cell in row) or row == layout.header:
                return True
            ambiguous_line = ambiguous_line or layout.start + start + 1
    except csv.Error:
        return False
    if ambiguous_line:
        raise FedpipeError(
            f"{file.at(ambiguous_line)}: a cell stands between quote marks, and no other row "
            "shows whether they are part of it. Set `quotes: false` to keep them, or "
            "`quotes: true`."
        )
    return False


def _data_rows(file: TableFile, layout: _CsvLayout, indices: list[int]) -> Iterator[NumberedRow]:
    """Yield the cells at `indices` of each row, and count empty rows and repeated headers."""
    pick, width, needed = itemgetter(*indices), len(layout.header), max(indices) + 1
    names = [normalize_column(name) for name in pick(layout.header)]
    header_line = 0 if file.options["columns"] else layout.start + 1
    first_width = width if file.lines_done > max(layout.start, header_line) else 0
    for line, row in _numbered_rows(
        file, replace(layout, start=max(layout.start, file.lines_done))
    ):
        if line == header_line:
            continue
        if not (row and row[0].strip()) and not any(map(str.strip, row)):
            file.dropped[EMPTY] += 1
            continue
        first_width = first_width or len(row)
        # Spreadsheets add or omit empty cells at a row's end. But an empty cell too many can also
        # be an unused last column, pushed along by a stray delimiter.
        if len(row) != width and (
            len(row) < needed
            or any(row[width:])
            or (len(row) > width and needed != width and len(row) != first_width)
        ):
            file.reject(
                line,
                "wrong number of cells",
                f"{len(row)} cells, but the table has {width} columns. A text that holds "
                f"{layout.delimiter!r} or a line break needs quote marks around it; else check "
                "`delimiter` and `quotes`.",
            )
            continue
        cells = pick(row)
        if _is_header(cells, names):
            file.dropped["repeated header"] += 1
        else:
            yield line, cells


def _is_header(cells: tuple[str, ...], names: list[str]) -> bool:
    return normalize_column(cells[0]) == names[0] and list(map(normalize_column, cells)) == names


def _numbered_rows(file: TableFile, layout: _CsvLayout) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with the number of the line that it starts on."""
    rows, line = layout.rows(file.lines()), layout.start + 1
    try:
        for row in rows:
            yield line, row
            line = layout.start + rows.line_num + 1
    except csv.Error as error:
        # `bad_rows: drop` does not apply: an unclosed quote may have swallowed any number of rows.
        raise FedpipeError(
            f"{file.at(line)}: a cell opens with a quote mark that does not close at its end, or "
            f"is too long ({error}). If quote marks are part of the texts, set `quotes: false`."
        ) from error
