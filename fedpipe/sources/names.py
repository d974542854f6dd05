"""The names of classes, users, categories and columns: when two are the same, and their ids.

Names are numbered in the order in which they are read, and renumbered in sorted order at the end.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import count
from typing import Any
from unicodedata import normalize

import numpy as np

from fedpipe.options import normalize_name

NUMBER = re.compile(r"[+-]?(\d{1,40}\.?\d{0,40}|\.\d{1,40})([eE][+-]?\d{1,2})?", re.ASCII)
ZERO_PADDED = re.compile(r"0\d+(\.\d+)?")
MEASURE = re.compile(
    r"[-+(]?[$€£¥₹] ?-?[\d.,]+[kKMB)]?|-?[\d.,]+( ?[%$€°]C?| ?([kcm]?[gml]|lbs?|ft|GB)| \w+)"
)

_PADDED_WHOLE = re.compile(r"0\d+")
_DECIMAL = re.compile(r"[+-]?\d+\.\d+")
_DECIMAL_COMMA = re.compile(r"[+-]?(0,\d+|\d+,(?!\d{3}$)\d+)")  # 1,000 may be a thousand
_MISSING = {"", "na", "n/a", "#n/a", "#null!", "nan", "null", "<na>", "\\n", "?"}


def is_missing(cell: str) -> bool:
    """Return whether a cell is how R, pandas, a database or a spreadsheet writes a gap."""
    return cell.strip().lower() in _MISSING


def is_missing_number(cell: str) -> bool:
    """Also Stata's and SAS's `.` and Python's `None`, either of which could be a class's name."""
    return is_missing(cell) or cell.strip().lower() in (".", "none")


def name_of(cell: Any) -> str:
    """Return the same name for a cell of a CSV file as for its value in JSON or Parquet."""
    if not isinstance(cell, str):
        return "" if cell is None or cell != cell else class_name(str(cell).lower())
    name = cell.strip("\0").strip()  # fixed-width exports pad with NULs
    if name.isdecimal():  # full-width digits, as typed on an East Asian keyboard
        return normalize("NFKC", name)
    return name.lower() if name in ("True", "TRUE", "False", "FALSE") else name


@lru_cache(1 << 16)
def normalize_column(name: str) -> str:
    """Return a column's name without letter case, spaces, `_`, `-` or numpy.savetxt's `# `."""
    return normalize_name(normalize("NFKC", " ".join(name.removeprefix("# ").split())))


def folded(name: str) -> str:
    return (name if name.isascii() else normalize("NFKC", name)).casefold()


def are_numbers(names: Iterable[str]) -> bool:
    """Return whether there are numbers among `names`, and besides those only gaps."""
    found = [name for name in names if not is_missing(name)]
    return bool(found) and all(map(NUMBER.fullmatch, found))


def are_codes(numbers: Iterable[str]) -> bool:
    """Return whether a last zero tells two numbers apart, as in the diagnoses 345.1 and 345.10."""
    written = set(filter(_DECIMAL.fullmatch, numbers))
    values = set(map(class_name, written))
    return len(values) < len(written) and any("." in value for value in values)


def untyped_names(names: Sequence[str], exempt: Container[str] = ()) -> list[str]:
    """Return the names in a column whose file does not tell numbers from texts, as CSV does not.

    If all but those `exempt` are numbers, each number gets one name. Else all stay as written.
    """
    plain = [name.replace(",", ".") if _DECIMAL_COMMA.fullmatch(name) else name for name in names]
    if are_numbers(name for name in plain if name not in exempt) and not are_codes(plain):
        return list(map(class_name, plain))
    return list(names)


def in_one_form(names: Sequence[str]) -> list[str]:
    """Return `names`, with the same name for two that differ only in how accents are stored."""
    forms = Counter(normalize("NFC", name) for name in set(names) if not name.isascii())
    return [form if forms[form := normalize("NFC", name)] > 1 else name for name in names]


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
    if not NUMBER.fullmatch(label) or _PADDED_WHOLE.fullmatch(label):
        return label
    value = Decimal(label)
    whole, _, fraction = f"{value:f}".partition(".")
    return f"{whole}.{fraction}".rstrip("0").removesuffix(".") if value else "0"


def sorted_names(names: Iterable[str]) -> list[str]:
    """Return the distinct names, sorted by value if all are numbers, and else by code point."""
    ordered = sorted(set(names))
    if all(map(NUMBER.fullmatch, ordered)):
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
