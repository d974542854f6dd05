"""Turns the cells of a table's feature columns into numbers, column by column.

A gap becomes NaN and a category its number in order of appearance. encoding.py replaces both, once
the train part is known.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any
from unicodedata import normalize

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.formats.table.file import TableFile
from fedpipe.sources.formats.table.numbers import LARGEST, NotANumberError, parse_numbers
from fedpipe.sources.formats.table.plain_csv import TextColumn
from fedpipe.sources.names import class_name, is_missing, is_missing_number, lower_boolean

# Of a column in the whole source. More are ids or free text, and one-hot they would fill the disk.
MAX_CATEGORIES = 20_000

_GAPS: dict[Any, Any] = dict.fromkeys((None, "", "NA", "?"), math.nan)


def is_gap(cell: Any, among_numbers: bool = False) -> bool:
    if not isinstance(cell, str):
        return cell is None or cell != cell
    # Unlike `None`, a dot is no category, and so a column may start with any number of them.
    return is_missing_number(cell) if among_numbers else is_missing(cell) or cell.strip() == "."


def category_name(cell: Any) -> str:
    """Return the same name for a cell of a CSV file as for its value in JSON or Parquet."""
    return class_name(lower_boolean(normalize("NFC", str(cell).strip())))


def number_in(cell: Any, decimal: str | None) -> list[float] | None:
    with suppress(NotANumberError):
        return parse_numbers([cell], decimal)
    return None


class FeatureColumn:
    """`categories` is None for numbers. Until a cell has shown which it is, `is_known` is false."""

    def __init__(self, name: str, is_declared: bool) -> None:
        self.name, self.is_known, self.is_declared = name, is_declared, is_declared
        self.categories: dict[str, int] | None = {} if is_declared else None
        self.width = 1  # more for a column of lists
        self._codes: dict[Any, float] = {}  # by cell

    @property
    def is_settled(self) -> bool:
        """Whether no later cell can change the kind of the column."""
        return self.is_known and (self.is_declared or self.categories is None)

    def observe(self, cells: Iterable[Any], decimal: str | None) -> None:
        """Settle the kind of the column: numbers if `cells` have any, else categories if any."""
        for cell in () if self.is_settled else cells:
            if is_gap(cell):
                continue
            self.is_known = True
            if numbers := number_in(cell, decimal):
                self.categories, self.width = None, len(numbers)
                return
            self.categories = {}

    def parse(self, cells: Sequence[Any], decimal: str | None) -> tuple[np.ndarray, list[int]]:
        """Return float32 `(rows, width)`, and the positions of the cells that do not belong."""
        if not self.is_known:
            self.observe(cells, decimal)
        if isinstance(cells, TextColumn):
            with suppress(ValueError):
                if (
                    self.categories is None
                    and not (np.abs(quick := cells.numbers()) > LARGEST).any()
                ):
                    return quick.astype(np.float32)[:, None], []
            distinct, indices = cells.distinct()
            values, odd = self.parse(distinct, decimal)
            return values[indices], np.flatnonzero(np.isin(indices, odd)).tolist() if odd else []
        with suppress(ValueError, TypeError, KeyError):  # any odd cell is found by the loop below
            if self.categories is not None:
                return np.fromiter(map(self._codes.__getitem__, cells), np.float32)[:, None], []
            if decimal != "," and self.width == 1:
                filled: Iterable[Any] = map(_GAPS.get, cells, cells)
                quick = np.fromiter(map(float, filled), np.float64)
                if not (np.abs(quick) > LARGEST).any():
                    return quick.astype(np.float32)[:, None], []
        values, odd = np.full((len(cells), self.width), np.nan, np.float32), []
        for row, cell in enumerate(cells):
            if (value := self._value(cell, decimal)) is None:
                odd.append(row)
            else:
                values[row] = value
        return values, odd

    def _value(self, cell: Any, decimal: str | None) -> Any:
        if self.categories is None:
            if is_gap(cell, among_numbers=True):
                return math.nan
            numbers = number_in(cell, decimal)
            return numbers if len(numbers or ()) == self.width else None
        if isinstance(cell, list | dict):
            return None
        if cell not in self._codes:
            if is_gap(cell):
                self._codes[cell] = math.nan
            elif not self.is_declared and number_in(cell, decimal):
                return None
            else:
                text = cell.replace(",", ".") if decimal == "," and number_in(cell, ",") else cell
                self._codes[cell] = self._code(category_name(text))
        return self._codes[cell]

    def _code(self, name: str) -> int:
        assert self.categories is not None
        if len(self.categories) == MAX_CATEGORIES and name not in self.categories:
            raise FedpipeError(
                f"the column {self.name!r} has more than the limit of {MAX_CATEGORIES:,} "
                "categories. If it holds ids or free text, name it in `exclude`."
            )
        return self.categories.setdefault(name, len(self.categories))


class FeatureColumns:
    def __init__(self, names: Sequence[str], declared: Sequence[str], options: Mapping[str, Any]):
        self.columns = [FeatureColumn(name, name in declared) for name in names]
        self._refuses_gaps = options["missing"] == "error"
        # Whoever drops bad rows and says nothing of `missing` expects no number to be made up.
        self._drops_gaps = options["bad_rows"] == "drop" and not options["missing"]

    def parse(
        self, file: TableFile, lines: Sequence[int], cells: Sequence[Sequence[Any]]
    ) -> tuple[np.ndarray, list[int]]:
        """Return the rows that can be read, float32 `(rows, width)`, and their positions."""
        faults: dict[int, tuple[str, str]] = {}
        pieces = []
        for column, own in zip(self.columns, cells, strict=True):
            values, odd = column.parse(own, file.decimal)
            pieces.append(values)
            for row in odd:
                faults.setdefault(row, _fault(column, own[row], file))
            if self._refuses_gaps or (self._drops_gaps and column.categories is None):
                message = f"{column.name!r} holds no value, and `missing` is error."
                for row in np.flatnonzero(np.isnan(values[:, 0])).tolist():
                    faults.setdefault(row, ("not a number", message))
        for row in sorted(faults):
            file.reject(lines[row], *faults[row])
        kept = [row for row in range(len(lines)) if row not in faults] if faults else None
        matrix = np.concatenate(pieces, 1)
        return (matrix, [*range(len(lines))]) if kept is None else (matrix[kept], kept)


def _fault(column: FeatureColumn, cell: Any, file: TableFile) -> tuple[str, str]:
    """Return the reason to count the cell's row under, and the message."""
    holds = f"{column.name!r} holds {repr(cell)[:40]}"
    if column.categories is None and (numbers := number_in(cell, file.decimal)) is not None:
        before = f"where the rows before have {column.width}"
        return "wrong number of features", f"{holds}: {len(numbers)} features, {before}."
    if column.categories is None:
        what = f"which is not a finite number (with the decimal mark {file.decimal or '.'!r})"
    else:
        what = f"after texts such as {next(iter(column.categories), '')[:40]!r}"
    header = " If this line is a header, remove `columns`." * bool(file.options["columns"])
    return "not a number", (
        f"{holds}, {what}. If the column mixes numbers and texts, name it in `categorical`; if a "
        f"text marks a gap, empty those cells; else check `features` and `decimal`.{header}"
    )
