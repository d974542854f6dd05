"""Parses numbers as spreadsheets write them, with decimal commas and thousands separators."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.formats.table.file import NumberedRow, TableFile

LARGEST = float(np.finfo(np.float32).max)
_GAPS = " '’\u00a0\u202f"
_NUMERIC = re.compile(rf"(?=\D*\d)[-+−\d.,{_GAPS}eE]+")
_AMBIGUOUS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(rf"[-+]?[1-9]\d{{0,2}}([,{_GAPS}]\d{{3}})+(\.\d*)?")
_SWAP_MARKS = str.maketrans(".,", ",.")
_TRUTH = {"true": 1.0, "false": 0.0}


class NotANumberError(Exception):
    """The cell at `index` of a row is not a finite float32 number."""

    def __init__(self, index: int, cell: Any) -> None:
        self.index, self.cell = index, cell


def detect_decimal_mark(rows: Iterable[NumberedRow], file: TableFile, delimiter: str) -> str:
    """Return the decimal mark of the first unambiguous number, such as `0,5` or `1,234.5`."""
    ambiguous, has_features = None, file.options["features"]
    targets = file.columns.count("label") if file.options.get("task") == "regression" else 0
    for line, cells in rows:
        numbers = [*cells[:targets], *(cells[file.columns.first_input :] if has_features else ())]
        for cell in map(str.strip, numbers):
            if ("." not in cell and "," not in cell) or not _NUMERIC.fullmatch(cell):
                continue
            last, other = ".," if cell.rfind(".") > cell.rfind(",") else ",."
            if not _AMBIGUOUS.fullmatch(cell):
                return last if cell.count(last) == 1 else other
            if last == "," or delimiter == ";":
                ambiguous = ambiguous or (line, cell)
    if ambiguous:
        raise FedpipeError(
            f"{file.at(ambiguous[0])}: {ambiguous[1]!r} may have a decimal mark or a separator of "
            'thousands, and no other number shows which. Set `decimal: ","` or `decimal: "."`.'
        )
    return "."


def parse_numbers(cells: Sequence[Any], mark: str | None) -> list[float]:
    """Return the cells as one flat list of numbers that fit float32. A cell may be a list."""
    try:
        plain = [cell.translate(_SWAP_MARKS) for cell in cells] if mark == "," else cells
        values = list(map(float, plain))
        if sum(map(abs, values)) <= LARGEST:
            return values
    except (ValueError, TypeError, AttributeError):
        pass
    values = []
    for index, cell in enumerate(cells):
        try:
            values += parse_numbers(cell, mark) if isinstance(cell, list) else [_number(cell, mark)]
        except NotANumberError as error:
            raise NotANumberError(index, error.cell) from None
        except (ValueError, TypeError):
            raise NotANumberError(index, cell) from None
    return values


def _number(cell: Any, mark: str | None) -> float:
    if isinstance(cell, str):
        text = cell.strip().replace("−", "-").translate(_SWAP_MARKS if mark == "," else {})
        if mark and _GROUPED.fullmatch(text):
            text = re.sub(f"[,{_GAPS}]", "", text)
        cell = _TRUTH.get(text.lower(), text)
    if not abs(value := float(cell)) <= LARGEST:
        raise ValueError(cell)
    return value
