"""Finds the header and the delimiter of a CSV or TSV file, for every reader of such files.

Files that have been through a spreadsheet have title lines above the header, and any of several
delimiters. `find_header` tries each of the first lines with each delimiter, and `find_delimiters`
serves files without a header. A reader supplies only what is particular to its format: which
cells make a header, and how its rows are split. The header is split in the same way as the rows,
so that no header is accepted above rows that would then be misread.

The readers are table/csv_tsv.py, published/snli.py, published/sent140_csv.py and
fedpipe/partition/listing/from_csv.py.
"""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain, islice

from fedpipe.options import normalize_name

# In the order in which they are tried. Texts seldom contain a tab, and often a comma.
DELIMITERS = "\t,;|"
_HEAD_LINES = 30  # how many lines `find_columns` searches

NumberedLines = Iterator[tuple[int, str]]
# Takes lines and a delimiter, and yields the cells of each row.
RowSplitter = Callable[[Iterable[str], str], Iterator[list[str]]]


@dataclass(frozen=True)
class Header:
    """A row near the top of a file that is, or may be, the header."""

    delimiter: str
    cells: list[str]
    lines_above: int


class HeaderMatch(Enum):
    """A reader's answer to whether a row is its header."""

    NO = auto()
    MAYBE = auto()  # a title could look the same, so the search goes on
    YES = auto()


def split_csv_rows(
    lines: Iterable[str], delimiter: str, quotes: bool = True
) -> Iterator[list[str]]:
    """Yield each row's cells. A quoted cell may span lines, and stray quotes are tolerated."""
    try:
        yield from csv.reader(
            lines,
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
            skipinitialspace=True,
        )
    except csv.Error:  # an overlong cell, which the reader reports later with its line number
        return


def split_each_line(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """Yield each line's cells. In a line that is not valid CSV, quote marks are plain text."""
    for line in lines:
        yield strict_csv_cells(line, delimiter) or line.rstrip("\r\n").split(delimiter)


def strict_csv_cells(row: str, delimiter: str) -> list[str] | None:
    """Return the cells of one row, or None if its quote marks are not valid CSV."""
    try:
        return next(csv.reader([row], delimiter=delimiter, strict=True))
    except csv.Error:
        return None


def is_blank(line: str) -> bool:
    """Return whether a line is empty, or is a spreadsheet's row of empty cells."""
    return not line.lstrip(DELIMITERS + '" \r\n\x1a')


def find_header(
    head: Sequence[str],
    match: Callable[[Header], HeaderMatch],
    split: RowSplitter,
    delimiters: str = DELIMITERS,
) -> Header | None:
    """Return the header among `head`, the first lines of a file, or None if there is none.

    The header is the first row for which `match` answers YES. Failing that, it is the last row
    with MAYBE, since titles stand above the header. Within a line, the first delimiter that does
    not get a NO is taken.
    """
    likeliest = None
    for lines_above in range(len(head)):
        for candidate in _candidates(head, lines_above, split, delimiters):
            answer = match(candidate)
            if answer is HeaderMatch.YES:
                return candidate
            if answer is HeaderMatch.MAYBE:
                likeliest = candidate
                break
    return likeliest


def closest_header(
    head: Sequence[str],
    count_names: Callable[[list[str]], int],
    split: RowSplitter,
    delimiters: str = DELIMITERS,
) -> Header:
    """Return the row with the most wanted names, for the message when `find_header` fails.

    Ties go to the first row that is not empty, with the delimiter that gives the most cells.
    """
    candidates = chain.from_iterable(
        _candidates(head, lines_above, split, delimiters) for lines_above in range(len(head))
    )
    return max(
        candidates,
        key=lambda row: (count_names(row.cells), any(row.cells), -row.lines_above, len(row.cells)),
    )


def find_delimiters(
    head: Sequence[str],
    score: Callable[[Iterator[list[str]]], int],
    split: RowSplitter,
    delimiters: str = DELIMITERS,
) -> list[str]:
    """Return the delimiters that fit a file without a header best, in the order of `delimiters`.

    `score` rates the rows that a delimiter gives. A delimiter that scores 0 is never returned.
    """
    scores = {delimiter: score(split(head, delimiter)) for delimiter in delimiters}
    best = max(scores.values())
    return [delimiter for delimiter in delimiters if scores[delimiter] == best > 0]


def _candidates(
    head: Sequence[str], lines_above: int, split: RowSplitter, delimiters: str
) -> Iterator[Header]:
    for delimiter in delimiters:
        yield Header(delimiter, next(split(head[lines_above:], delimiter), []), lines_above)


@dataclass(frozen=True)
class ColumnPositions:
    """Where a format's fixed columns are in the rows of one file."""

    delimiter: str
    indices: Sequence[int]  # in the order in which the columns were asked for
    width: int  # the number of cells in a row


def find_columns(
    lines: NumberedLines,
    names: Sequence[Sequence[str]],
    from_data_row: Callable[[Header], ColumnPositions | None] = lambda row: None,
) -> tuple[ColumnPositions | None, NumberedLines]:
    """Return the positions of a format's fixed columns, or None, and the lines of the data rows.

    `names` lists the accepted spellings of each column, in the form that `normalize_name` gives.
    For files without a header, `from_data_row` recognizes a data row and returns its positions.
    """

    def from_header(row: Header) -> ColumnPositions | None:
        cells = [normalize_name(cell.strip()) for cell in row.cells]
        found = [[cells.index(name) for name in spellings if name in cells] for spellings in names]
        if not all(found):
            return None
        return ColumnPositions(row.delimiter, [indices[0] for indices in found], len(cells))

    def match(row: Header) -> HeaderMatch:
        return HeaderMatch.YES if from_header(row) or from_data_row(row) else HeaderMatch.NO

    head = list(islice(lines, _HEAD_LINES))
    first = find_header([line for _, line in head], match, split_each_line)
    if first is None:
        return None, chain(head, lines)
    if positions := from_header(first):
        return positions, chain(head[first.lines_above + 1 :], lines)
    return from_data_row(first), chain(head[first.lines_above :], lines)
