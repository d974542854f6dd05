"""Numbers as spreadsheets write them."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.formats.table.file import Record, TableFile

_LARGEST = float(np.finfo(np.float32).max)
_GAPS = " '’\u00a0\u202f"
_NUMERIC = re.compile(rf"[-+−\d.,{_GAPS}eE]+")
_TWO_READINGS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(rf"[-+]?[1-9]\d{{0,2}}([,{_GAPS}]\d{{3}})+(\.\d*)?")
_SWAP_MARKS = str.maketrans(".,", ",.")
_TRUTH = {"true": 1.0, "false": 0.0}


class NotANumberError(Exception):
    def __init__(self, place: int, cell: Any) -> None:
        self.place, self.cell = place, cell


def decimal_mark(records: Iterable[Record], file: TableFile, delimiter: str) -> str:
    """The mark of the first feature that has only one reading, such as `0,5` or `1,234.5`."""
    doubt = None
    for line, cells in records:
        for cell in map(str.strip, cells[file.columns.first_input :]):
            if ("." not in cell and "," not in cell) or not _NUMERIC.fullmatch(cell):
                continue
            last, other = ".," if cell.rfind(".") > cell.rfind(",") else ",."
            if not _TWO_READINGS.fullmatch(cell):
                return last if cell.count(last) == 1 else other
            if last == "," or delimiter == ";":
                doubt = doubt or (line, cell)
    if doubt:
        raise FedpipeError(
            f"{file.at(doubt[0])}: {doubt[1]!r} may have a decimal mark or a separator of "
            'thousands, and no other number tells. Set `decimal: ","` or `decimal: "."`.'
        )
    return "."


def numbers(cells: Sequence[Any], mark: str | None) -> list[float]:
    """The cells as numbers that float32 can hold. A cell may be a list of them."""
    try:
        plain = [cell.translate(_SWAP_MARKS) for cell in cells] if mark == "," else cells
        values = list(map(float, plain))
        if sum(map(abs, values)) <= _LARGEST:
            return values
    except (ValueError, TypeError, AttributeError):
        pass
    values = []
    for place, cell in enumerate(cells):
        try:
            values += numbers(cell, mark) if isinstance(cell, list) else [_number(cell, mark)]
        except NotANumberError as error:
            raise NotANumberError(place, error.cell) from None
        except (ValueError, TypeError):
            raise NotANumberError(place, cell) from None
    return values


def _number(cell: Any, mark: str | None) -> float:
    if isinstance(cell, str):
        text = cell.strip().replace("−", "-").translate(_SWAP_MARKS if mark == "," else {})
        if mark and _GROUPED.fullmatch(text):
            text = re.sub(f"[,{_GAPS}]", "", text)
        cell = _TRUTH.get(text.lower(), text)
    if not abs(value := float(cell)) <= _LARGEST:
        raise ValueError(cell)
    return value
