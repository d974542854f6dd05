"""Tables of named parts, such as stages and formats, in which a new part takes one line."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import TypeVar

Entry = TypeVar("Entry")


class Registry(Mapping[str, Entry]):
    """Maps each name to the object at `"module:attribute"` in `package`.

    A module is imported when its entry is first looked up. So the table needs no import lines, and
    a process loads only the libraries of the entries that it uses.
    """

    def __init__(self, package: str, locations: Mapping[str, str]) -> None:
        self._package, self._locations = package, locations
        self._loaded: dict[str, Entry] = {}

    def __getitem__(self, name: str) -> Entry:
        if name not in self._loaded:
            self._loaded[name] = resolve_name(f"{self._package}.{self._locations[name]}")
        return self._loaded[name]

    def module_of(self, name: str) -> str:
        """Return the name of an entry's module, without importing it."""
        return f"{self._package}.{self._locations[name].partition(':')[0]}"

    def __contains__(self, name: object) -> bool:
        return name in self._locations

    def __iter__(self) -> Iterator[str]:
        return iter(self._locations)

    def __len__(self) -> int:
        return len(self._locations)
