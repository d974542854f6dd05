"""Integer ids for the names of classes, users and words.

Names are numbered in the order in which they are read, and renumbered in sorted order at the end.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from decimal import Decimal
from itertools import count

import numpy as np

_NUMBER = re.compile(r"[+-]?(\d{1,40}\.?\d{0,40}|\.\d{1,40})([eE][+-]?\d{1,2})?", re.ASCII)
_ZERO_PADDED = re.compile(r"0\d+")
_MISSING = {"", "na", "n/a", "#n/a", "#null!", "nan", "null", "<na>", "\\n", "?"}


def is_missing(cell: str) -> bool:
    """Return whether a cell is how R, pandas, a database or a spreadsheet writes a gap."""
    return cell.strip().lower() in _MISSING


def is_missing_number(cell: str) -> bool:
    """Also Stata's and SAS's `.` and Python's `None`, either of which could be a class's name."""
    return is_missing(cell) or cell.strip().lower() in (".", "none")


def lower_boolean(name: str) -> str:
    """Return `true` and `false`, as JSON has them, for Python's, R's and Excel's spellings."""
    return name.lower() if name in ("True", "TRUE", "False", "FALSE") else name


def look_alikes(names: Iterable[str], key: Callable[[str], str]) -> tuple[str, str] | None:
    """Return the first two different names that have the same `key`, or None."""
    by_key: dict[str, str] = {}
    for name in names:
        if (first := by_key.setdefault(key(name), name)) != name:
            return first, name
    return None


class Numbering:
    """Gives each distinct name an id, in the order of first appearance."""

    def __init__(self) -> None:
        self._ids: defaultdict[str, int] = defaultdict(count().__next__)

    def ids(self, names: Iterable[str]) -> np.ndarray:
        """Return an int32 array with the id of each name. New names get the next free ids."""
        return np.fromiter(map(self._ids.__getitem__, names), np.int32)

    def names(self) -> list[str]:
        """Return the names in the order of their ids.

        A lone surrogate (half an emoji), which JSON can hold and UTF-8 cannot, is escaped.
        """
        return [name.encode("utf-8", "backslashreplace").decode() for name in self._ids]


def class_name(label: str) -> str:
    """Return the same name for `1`, `1.0` and `1e0`. A code such as `007` is unchanged."""
    if not _NUMBER.fullmatch(label) or _ZERO_PADDED.fullmatch(label):
        return label
    value = Decimal(label)
    whole, _, fraction = f"{value:f}".partition(".")
    return f"{whole}.{fraction}".rstrip("0").removesuffix(".") if value else "0"


def sorted_names(names: Iterable[str]) -> list[str]:
    """Return the distinct names, sorted by value if all are numbers, and else by code point."""
    ordered = sorted(set(names))
    if all(map(_NUMBER.fullmatch, ordered)):
        ordered.sort(key=Decimal)
    return ordered


def renumber(ids: np.ndarray, names: list[str]) -> tuple[np.ndarray, list[str]]:
    """Return new ids of the same shape, and the sorted names that they index.

    `ids` index `names`. Unused names are left out, and equal names share one id.
    """
    used = np.flatnonzero(np.bincount(ids)).tolist()
    ordered = sorted_names(names[index] for index in used)
    index_of = {name: position for position, name in enumerate(ordered)}
    new_ids = np.zeros(len(names), np.int64)
    new_ids[used] = [index_of[names[index]] for index in used]
    return new_ids[ids], ordered
