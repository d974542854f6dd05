"""Splits the cells of a multi-label column, such as `a|b` or `['a', 'b']`, into their labels."""

import re
from collections.abc import Iterable

from fedpipe.sources.names import is_missing

# A label may hold a later one of these, as in `Health, Mind|Art`.
_SEPARATORS = "|;,"
_EMPTY = "set()", "character(0)", "integer(0)", "numeric(0)"
_PRINTED = re.compile(r"\[(.*)\]|\{(.*)\}|c\((.*)\)|\((\s*(?:['\"\d].*)?)\)", re.DOTALL)
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_NUMBERS = re.compile(r"\d+(\s+\d+)+")


class LabelSplitter:
    """A column has one separator, so it is taken from all the cells that were observed."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def observe(self, cells: Iterable[object]) -> None:
        plain = "".join(c for c in cells if isinstance(c, str) and not _PRINTED.fullmatch(c))
        self._seen.update(mark for mark in _SEPARATORS if mark in plain)

    def __call__(self, cell: str) -> list[str]:
        if (items := printed_list(text := cell.strip())) is not None:
            return items
        separator = next((mark for mark in _SEPARATORS if mark in self._seen), ",")
        return _items(text, None if _NUMBERS.fullmatch(text) else separator)


def printed_list(text: str) -> list[str] | None:
    """Return the items of a list as Python, numpy, R or JSON print it, or None for other text."""
    if text in _EMPTY:
        return []
    if not (found := _PRINTED.fullmatch(text)):
        return None
    inner = "".join(filter(None, found.groups()))
    if quoted := _QUOTED.findall(inner):
        return [single or double for single, double in quoted]
    return _items(inner, next((mark for mark in _SEPARATORS if mark in inner), None))


def _items(text: str, separator: str | None) -> list[str]:
    return [item for item in map(str.strip, text.split(separator)) if not is_missing(item)]
