"""Parses numbers as spreadsheets write them, with decimal commas and thousands separators."""

import re
from typing import Any

import numpy as np

from fedpipe.sources.names import is_missing, is_missing_number

LARGEST = float(np.finfo(np.float32).max)
_GAPS = " '’\u00a0\u202f"
_GROUPED = re.compile(rf"[-+]?[1-9]\d{{0,2}}([,{_GAPS}]\d{{3}})+(\.\d*)?")
_IP_ADDRESS = re.compile(r"[12]?\d?\d(\.[012]\d\d){3}")  # which could pass for billions
_SWAP_MARKS = str.maketrans(".,", ",.")
_TRUTH = {"true": 1.0, "false": 0.0}


def is_gap(cell: Any, among_numbers: bool = False) -> bool:
    if not isinstance(cell, str):
        return cell is None or cell != cell
    # Unlike `None`, a dot is no category, and so a column may start with any number of them.
    return is_missing_number(cell) if among_numbers else is_missing(cell) or cell.strip() == "."


def numbers_in(cell: Any, mark: str = ".") -> list[float] | None:
    """Return a cell's number, or a list's numbers, or None unless all are finite in float32.

    A list may have gaps, which are NaN.
    """
    try:
        if isinstance(cell, list):
            values = np.array(cell, np.float64).ravel()
            return values.tolist() if len(values) and not (np.abs(values) > LARGEST).any() else None
        if isinstance(cell, str):
            text = cell.strip().replace("−", "-")
            if "_" in text or _IP_ADDRESS.fullmatch(text):  # `float` would read 1_2 as 12
                return None
            text = text.translate(_SWAP_MARKS) if mark == "," else text
            text = re.sub(f"[,{_GAPS}]", "", text) if _GROUPED.fullmatch(text) else text
            cell = _TRUTH.get(text.lower(), text)
        return [value] if abs(value := float(cell)) <= LARGEST else None
    except (ValueError, TypeError, OverflowError):
        return None
