"""Where the rows start in a corpus file that may have been through a spreadsheet."""

import csv
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from fedpipe.options import normalize_name

Lines = Iterator[tuple[int, str]]  # with their numbers

_DELIMITERS = "\t,;|"
_TOP_LINES = 30


@dataclass(frozen=True)
class Columns:
    delimiter: str
    places: Sequence[int]  # of the columns asked for
    width: int


def find_columns(
    lines: Lines,
    names: Sequence[Sequence[str]],
    as_first_row: Callable[[list[str], str], Columns | None] = lambda cells, delimiter: None,
) -> tuple[Columns | None, Lines]:
    """The columns, and the lines from the first row on. Titles above the table are passed over.

    `names` lists the spellings of each column in a header. `as_first_row` knows a row by its
    cells, for files that have no header.
    """
    top = list(islice(lines, _TOP_LINES))
    for index, (_, line) in enumerate(top):
        for delimiter in _DELIMITERS:
            cells = csv_cells(line, delimiter) or line.rstrip("\r\n").split(delimiter)
            header = [normalize_name(cell.strip()) for cell in cells]
            places = [[header.index(one) for one in some if one in header] for some in names]
            if all(places):
                columns = Columns(delimiter, [found[0] for found in places], len(cells))
                return columns, chain(top[index + 1 :], lines)
            if first := as_first_row(cells, delimiter):
                return first, chain(top[index:], lines)
    return None, chain(top, lines)


def csv_cells(record: str, delimiter: str) -> list[str] | None:
    """None where the quotes are not those of a CSV file."""
    try:
        return next(csv.reader([record], delimiter=delimiter, strict=True))
    except csv.Error:
        return None


def is_blank(line: str) -> bool:
    """Whether a line is empty, or a spreadsheet's row of empty cells."""
    return not line.lstrip(_DELIMITERS + '" \r\n\x1a')
