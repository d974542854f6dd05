"""The column names, row numbers and client names that CSV and JSON listings both accept."""

import re
import unicodedata
from array import array
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from fedpipe.options import normalize_name

_SUFFIX = r"s?(ids?|idx|index|no|number|name)?"
CLIENT = re.compile(rf"(client|user|partition|party|node){_SUFFIX}|cid")
ROW = re.compile(rf"(row|sample|example){_SUFFIX}|(row|sample|data|train)?(index|indices|idxs?)")
PART = re.compile("part|split|set")

# As spreadsheets and numpy.savetxt write whole numbers.
_WHOLE = re.compile(r"\+?(-?[0-9]{1,18})([.,]0{1,2}|\.0{4,})?")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}([,.'\s][0-9]{3}){1,4}")
_SCIENTIFIC = re.compile(r"[0-9](\.[0-9]+)?[eE]\+?0?[0-9]")


# An array takes a fifth of the memory of a list, and numpy can read it without conversion.
RowNumbers: TypeAlias = "array[int]"
row_numbers = partial(array, "q")


@dataclass(frozen=True)
class ListedRows:
    """A file's contents by client name, not yet checked against the data."""

    train: Mapping[str, RowNumbers]
    test: Mapping[str, RowNumbers] | None = None
    val: RowNumbers = field(default_factory=row_numbers)


def matching_names(kind: re.Pattern[str], names: Iterable[str]) -> list[str]:
    """Return the column names or keys that match `kind`, ignoring letter case and separators."""
    return [name for name in names if kind.fullmatch(normalize_name(name))]


def whole_number(value: object) -> int | None:
    """Return the integer in a value such as 7, 7.0, 1,500 or 7e+00, or None if it is not one."""
    text = str(value).strip()
    if match := _WHOLE.fullmatch(text):
        return int(match[1])
    if isinstance(value, str) and _THOUSANDS.fullmatch(text):
        return int(re.sub(r"\D", "", text))
    if _SCIENTIFIC.fullmatch(text) and float(text).is_integer():
        return int(float(text))
    return None


def client_name(value: object) -> str:
    """Return the same name for 7, 07, 7.0 and 7e+00. 7e00 is likelier a hex code, and is kept."""
    text = unicodedata.normalize("NFC", str(value).strip())
    numeric = _WHOLE.fullmatch(text) or ("+" in text and _SCIENTIFIC.fullmatch(text))
    return str(number) if numeric and (number := whole_number(text)) is not None else text
