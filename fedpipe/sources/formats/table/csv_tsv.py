"""CSV and TSV, through the standard library's reader."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import islice, tee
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
from fedpipe.sources.formats.table.columns import folded
from fedpipe.sources.formats.table.file import HEAD_LINES, Record, TableFile
from fedpipe.sources.formats.table.numbers import decimal_mark
from fedpipe.sources.formats.text_file import EMPTY

if TYPE_CHECKING:
    from _csv import Reader

MAX_CELL_CHARACTERS = 16 << 20

_folded_label = lru_cache(1024)(folded)


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    header: list[str]
    start: int  # the number of lines above the header
    quotes: bool

    def rows(self, lines: Iterable[str]) -> "Reader":
        return csv.reader(
            islice(lines, self.start, None),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )


def read_csv(file: TableFile) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    options = file.options
    head = list(islice(file.lines(), HEAD_LINES))
    quotes = options["quotes"] is not False
    split = partial(split_csv_rows, quotes=quotes)
    if options["columns"]:
        delimiter = options["delimiter"] or _delimiter_without_header(file, head, split)
        layout = _Layout(delimiter, options["columns"], 0, quotes)
        places = file.columns.locate(layout.header, f"{file.member.label}, in `columns`")
    else:
        header = _find_header(file, head, split)
        layout = _Layout(header.delimiter, header.cells, header.lines_above, quotes)
        hint = (
            " If the file has no header, name its `columns`; if it is cut wrongly, set `delimiter`"
            " or `encoding`."
        )
        places = file.columns.locate(layout.header, file.at(layout.start + 1), hint)
        file.dropped["above the header"] += layout.start
    if options["quotes"] is None and layout.delimiter == "\t":
        layout = replace(layout, quotes=_tabs_are_quoted(file, layout))
    if options["features"] and not file.decimal:
        preview = replace(file, dropped=Counter())
        file.decimal = decimal_mark(_records(preview, layout, places), file, layout.delimiter)
    elif layout.delimiter == ";":
        file.decimal = file.decimal or ","  # for labels such as 1,0
    return _records(file, layout, places)


def _find_header(file: TableFile, head: list[str], split: RowSplitter) -> Header:
    """Return the first row that has every wanted column, or else the row that comes closest."""
    wanted, delimiters = file.columns, file.options["delimiter"] or DELIMITERS

    def match(row: Header) -> HeaderMatch:
        has_all = wanted.found_in(row.cells) == len(wanted.names)
        return HeaderMatch.YES if has_all else HeaderMatch.NO

    header = find_header(head, match, split, delimiters)
    return header or closest_header(head, wanted.found_in, split, delimiters)


def _delimiter_without_header(file: TableFile, head: list[str], split: RowSplitter) -> str:
    """Return the delimiter that most often gives a row as many cells as there are `columns`."""
    width = len(file.options["columns"])
    best = find_delimiters(head, lambda rows: sum(len(row) == width for row in rows), split)
    # Texts seldom contain a tab, and often a comma or a semicolon.
    if len(best) != 1 and "\t" not in best:
        raise FedpipeError(
            f"{file.at(1)}: {'several delimiters give' if best else 'no usual delimiter gives'} "
            f"the {width} cells of `columns`. Set `delimiter`, and name every column."
        )
    return best[0]


def _tabs_are_quoted(file: TableFile, layout: _Layout) -> bool:
    """Whether quote marks enclose cells, as Excel and pandas write, or are part of the texts.

    Taking the second kind for the first would merge the rows between two quote marks. The first
    row that only one kind of writer could have made decides.
    """
    parsed, stored = tee(file.lines())
    rows, stored = layout.rows(parsed), islice(stored, layout.start, None)
    done, doubt = 0, None
    try:
        for row in rows:
            lines = list(islice(stored, rows.line_num - done))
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
            doubt = doubt or layout.start + start + 1
    except csv.Error:
        return False
    if doubt:
        raise FedpipeError(
            f"{file.at(doubt)}: a cell stands between quote marks, and no other row tells whether "
            "they are part of it. Set `quotes: false` to keep them, or `quotes: true`."
        )
    return False


def _records(file: TableFile, layout: _Layout, places: list[int]) -> Iterator[Record]:
    pick, width, needed = itemgetter(*places), len(layout.header), max(places) + 1
    names = [folded(name) for name in pick(layout.header)]
    first_width = 0
    for line, row in _numbered_rows(file, layout):
        if line == layout.start + 1 and not file.options["columns"]:
            continue
        if not any(map(str.strip, row)):
            file.dropped[EMPTY] += 1
            continue
        first_width = first_width or len(row)
        # Spreadsheets add or omit empty cells at a row's end. But an empty cell too many can also
        # be an unused last column, pushed along by a stray delimiter.
        padded = not any(row[width:]) and (needed == width or len(row) == first_width)
        if len(row) < needed or (len(row) > width and not padded):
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
    return _folded_label(cells[0]) == names[0] and list(map(folded, cells)) == names


def _numbered_rows(file: TableFile, layout: _Layout) -> Iterator[tuple[int, list[str]]]:
    """Each row with the line that it starts on."""
    rows, line = layout.rows(file.lines()), layout.start + 1
    try:
        for row in rows:
            yield line, row
            line = layout.start + rows.line_num + 1
    except csv.Error as error:
        # Not a matter for `bad_rows`: nobody knows how many rows an open quote has swallowed.
        raise FedpipeError(
            f"{file.at(line)}: a cell opens with a quote mark that does not close at its end, or "
            f"is too long ({error}). If quote marks are part of the texts, set `quotes: false`."
        ) from error
