"""Turns the cells of a table's feature columns into numbers, column by column.

A gap becomes NaN and a category its number in order of appearance. sources/encoding.py replaces
both, once the train part is known.
"""

import logging
import math
import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any
from unicodedata import normalize

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.encoding import Column
from fedpipe.sources.formats.cells import Block, Cells
from fedpipe.sources.formats.gaps import NOT_A_NUMBER, rejects_gaps
from fedpipe.sources.formats.table.file import TableFile
from fedpipe.sources.ids import are_ids, is_named_like_id
from fedpipe.sources.names import MEASURE, ZERO_PADDED, are_codes, name_of, untyped_names
from fedpipe.sources.numbers import LARGEST, is_gap, numbers_in

log = logging.getLogger(__name__)

# Of a column in the whole source. More are ids or free text, and one-hot they would fill the disk.
MAX_CATEGORIES = 20_000

_MANY_CATEGORIES = 2000
_FEW_CATEGORIES = 12  # one-hot, so few lose nothing, whatever they stand for
_SAMPLE_ROWS = 4096
_DATE = re.compile(r"\d{1,4}([-/. ])(\d\d?|[A-Za-z]{3})\1\d{1,4}([ T].*)?|\d\d?:\d\d(:\d\d)?")


class Features:
    """A source's feature columns. For each block, call `numeric_columns` and then `parse`."""

    def __init__(self, block: Block, file: TableFile) -> None:
        """The source's first `block` shows which of the columns of a `*` are no features."""
        wanted, left, self._rows = file.columns, [], 0
        kinds = {name: key for key in ("numeric", "categorical") for name in wanted.named_by(key)}
        self._features: dict[int, _Feature] = {}  # by index in a block
        for index, name in list(enumerate(wanted.names))[wanted.first_input :]:
            by_pattern = wanted.by_pattern[index] and name not in kinds
            if by_pattern and (holds := _no_feature(name, block.columns[index], file)):
                left.append(f"{name!r} ({holds})")
            else:
                self._features[index] = _Feature(name, by_pattern, kinds.get(name))
        if left:
            message = f"`*` leaves out {', '.join(left)}. To take a column, name it in `features`"
            if not self._features:
                raise FedpipeError(f"no feature is left: {message}.")
            log.warning(f"{message}; to confirm that it is left out, in `exclude`.")

    def numeric_columns(self, block: Block, file: TableFile) -> dict[int, str]:
        """Return the name of each column of numbers, by its index in `block`."""
        for index, feature in self._features.items():
            if not feature.is_known:
                feature.observe(block.columns[index], file)
        return {k: one.name for k, one in self._features.items() if one.categories is None}

    def parse(
        self, block: Block, marks: Mapping[int, str], file: TableFile
    ) -> tuple[np.ndarray, list[int]]:
        """Return the rows that can be read, float32 `(rows, width)`, and the others' positions."""
        pieces, faults = [], dict[int, tuple[str, str]]()
        for index, feature in self._features.items():
            cells, mark = block.columns[index], marks.get(index, ".")
            values, odd = feature.parse(cells, mark, file)
            pieces.append(values)
            for row in odd.tolist():
                faults.setdefault(row, feature.fault(cells[row], mark, file))
            if rejects_gaps(file) and (feature.categories is None or file.options["missing"]):
                message = f"{feature.name!r} holds no value, and `missing` is error."
                for row in np.flatnonzero(np.isnan(values).any(1)).tolist():
                    faults.setdefault(row, (NOT_A_NUMBER, message))
        for row in sorted(faults):
            file.reject(block.lines[row], *faults[row])
        self._rows += len(block)
        return np.delete(np.concatenate(pieces, 1), list(faults), 0), list(faults)

    def columns(self) -> list[Column]:
        """Return what the results of `parse` hold, once all blocks are read."""
        return [feature.column(self._rows) for feature in self._features.values()]


def _no_feature(name: str, cells: Cells, file: TableFile) -> str | None:
    """Return what a column holds, if that is ids or dates."""
    if (floats := cells.floats()) is not None and (floats % 1 > 0).any():
        return None
    sample = cells.tolist()[:_SAMPLE_ROWS]
    if any(isinstance(cell, list | dict) for cell in sample):
        return None
    distinct, is_named = set(sample), is_named_like_id(name) or name in file.index_columns
    if len(distinct) > len(sample) / 2 and are_ids(sample, is_named):
        return "ids"
    if is_named and "code" not in name.lower() and len(distinct) > max(len(sample) / 5, 20):
        log.warning(f"{name!r} may hold ids that repeat. If so, name it as `user` or in `exclude`.")
    return "dates" if floats is None and _most_match(_DATE, set(map(str, distinct))) else None


class _Feature:
    """`categories` is None for numbers. Until a cell has shown which it is, `is_known` is false."""

    def __init__(self, name: str, by_pattern: bool, kind: str | None) -> None:
        """`kind` is the key that names the column: categorical or numeric."""
        self.name, self._by_pattern, self._kind = name, by_pattern, kind
        self.is_known, self._width, self._is_untyped = kind == "categorical", 1, False
        self.categories: dict[str, int] | None = {} if self.is_known else None

    def observe(self, cells: Cells, file: TableFile) -> None:
        """Settle the kind of the column by its first cells: numbers, if half of them are."""
        if (floats := cells.floats()) is not None and (file.delimiter or not cells.has_text):
            self.is_known = not np.isnan(floats).all()
            return
        sample = [cell for cell in cells.tolist() if not is_gap(cell)][:_SAMPLE_ROWS]
        texts = Counter(name_of(cell) for cell in sample if isinstance(cell, str))
        words = {text for text in texts if not _is_number(text)}
        others = sum(texts[word] for word in words if not is_gap(word, among_numbers=True))
        is_numeric = len(sample) - sum(texts[word] for word in words) >= max(others, 1)
        if is_numeric and not self._kind and not file.delimiter and texts.total() == len(sample):
            is_numeric = self._means_numbers(texts, others, file)
        self.is_known = bool(sample)
        if sample and (is_numeric or self._kind):
            self._width = len(numbers_in(sample[0]) or [0])
        elif sample:
            self.categories = {}

    def _means_numbers(self, texts: Counter[str], others: int, file: TableFile) -> bool:
        """Return whether numbers that the file stores as text are meant as numbers, or raise."""
        if self.name in file.categorical or any(map(ZERO_PADDED.fullmatch, texts)):
            return False
        if len(texts) <= _FEW_CATEGORIES:
            return texts.keys() <= {"true", "false"}
        # As categories, fractions that seldom repeat would be of no use.
        if len(texts) > texts.total() / 2 and any("." in text or "," in text for text in texts):
            return True
        if others or are_codes(texts):
            return False
        raise FedpipeError(
            f"{file.member.label}: the column {self.name!r} holds numbers such as {min(texts)!r}, "
            "but stores them as text. Name it in `numeric`, or for codes in `categorical`."
        )

    def parse(self, cells: Cells, mark: str, file: TableFile) -> tuple[np.ndarray, np.ndarray]:
        """Return float32 `(rows, width)`, and the rows whose cells do not belong."""
        floats = cells.floats(mark) if self.categories is None and self._width == 1 else None
        if floats is not None and not (np.abs(floats) > LARGEST).any():
            return floats.astype(np.float32)[:, None], np.empty(0, np.intp)
        self._is_untyped |= bool(file.delimiter)
        distinct, indices = cells.distinct
        found = [self._value(cell, mark, file) for cell in distinct]
        values = np.array([value or [math.nan] * self._width for value in found], np.float32)
        return values[indices], np.flatnonzero(np.array([not one for one in found])[indices])

    def _value(self, cell: Any, mark: str, file: TableFile) -> list[float] | None:
        if is_gap(cell, among_numbers=(known := self.categories) is None):
            return [math.nan] * self._width
        if known is None:
            numbers = numbers_in(cell, mark)
            return numbers if numbers and len(numbers) == self._width else None
        if (name := normalize("NFC", name_of(cell))) not in known:
            is_text = self._kind or (isinstance(cell, str) and not file.delimiter)
            if isinstance(cell, list | dict) or (not is_text and _is_number(name)):
                return None
            if len(known) == MAX_CATEGORIES:
                raise FedpipeError(
                    f"the column {self.name!r} has more than the limit of {MAX_CATEGORIES:,} "
                    "categories. If it holds ids or free text, name it in `exclude`."
                )
        return [known.setdefault(name, len(known))]

    def fault(self, cell: Any, mark: str, file: TableFile) -> tuple[str, str]:
        """Return the reason to count the cell's row under, and the message."""
        holds = f"{self.name!r} holds {repr(cell)[:40]}"
        if self.categories is None and (numbers := numbers_in(cell, mark)):
            before = f"where the rows before have {self._width}"
            return "wrong number of features", f"{holds}: {len(numbers)} features, {before}."
        what = f"which is not a finite number (with the decimal mark {mark!r})"
        if self.categories is not None:
            what = f"among texts such as {next(iter(self.categories), '')[:40]!r}"
        header = " If this line is a header, remove `columns`." * bool(file.options["columns"])
        return NOT_A_NUMBER, (
            f"{holds}, {what}. If the column mixes numbers and texts, name it in `categorical`; if "
            f"a text marks a gap, empty those cells; else check `features` and `decimal`.{header}"
        )

    def column(self, rows: int) -> Column:
        if self.categories is None:
            return Column(self.name, self._width, by_pattern=self._by_pattern)
        names = list(self.categories)
        if self._kind:
            return Column(self.name, 1, untyped_names(names) if self._is_untyped else names)
        holds = "ids or free text" if len(names) > max(_MANY_CATEGORIES, rows / 2) else None
        for pattern, what in (MEASURE, "numbers with a unit"), (_DATE, "dates or times"):
            holds = what if _most_match(pattern, names) else holds
        if holds:
            raise FedpipeError(
                f"the column {self.name!r} holds {holds}, such as {names[0][:40]!r}, and each of "
                f"its {len(names):,} texts would become a feature. Write plain numbers, or name "
                "the column in `exclude`; or, for a feature each, in `categorical`."
            )
        return Column(self.name, 1, names, merges_spellings=True, by_pattern=self._by_pattern)


def _is_number(text: str) -> bool:
    return bool(numbers_in(text) or numbers_in(text, ","))


def _most_match(pattern: re.Pattern[str], names: Collection[str]) -> bool:
    return sum(map(bool, map(pattern.fullmatch, names))) > max(_FEW_CATEGORIES, 0.8 * len(names))
