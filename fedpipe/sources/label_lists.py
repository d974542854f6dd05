"""Splits the cells of a multi-label column, such as `a|b` or `['a', 'b']`, into their labels."""

import re
from collections.abc import Iterable

from fedpipe.sources.names import is_missing, is_missing_number

# A label may hold a later one of these, as in `Health, Mind|Art`.
_SEPARATORS = "|;,"
_EMPTY = "set()", "character(0)", "integer(0)", "numeric(0)"
_PRINTED = re.compile(r"\[(.*)\]|\{(.*)\}|c\((.*)\)|\((\s*(?:['\"\d].*)?)\)", re.DOTALL)
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_ENTRY = re.compile(r"""(?:'([^']*)'|"([^"]*)"|(\w+))\s*:\s*['"]?([^,}'"]*)""")
_NUMBERS = re.compile(r"-?\d+(\s+-?\d+)+")


class LabelSplitter:
    """A column has one separator, so it is taken from all the cells that were observed."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def observe(self, cells: Iterable[object]) -> None:
        plain = "".join(c for c in cells if isinstance(c, str) and not _PRINTED.fullmatch(c))
        self._seen.update(mark for mark in _SEPARATORS if mark in plain)

    def __call__(self, cell: str) -> list[str] | dict[str, str]:
        """Return a list's items, of which a missing one is empty, or an object's values by key."""
        if (text := cell.strip()).startswith("{") and _ENTRY.match(text[1:].lstrip()):
            return {"".join(keys): value.strip() for *keys, value in _ENTRY.findall(text)}
        if (items := printed_list(text)) is not None:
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
    is_gap = is_missing_number if re.search(r"\d", text) else is_missing  # as None in [1, None]
    items = ["" if is_gap(item) else item.strip() for item in text.split(separator)]
    return items if any(items) else []
