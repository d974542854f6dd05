"""What the readers of CSV, JSON Lines and Parquet share: the file, its columns, its faults."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any
from unicodedata import normalize

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.options import normalize_name

_INDEX_COLUMN = re.compile(r"\s*|Unnamed: \d+|__index_level_\d+__")  # as pandas and R write it


def folded(name: str) -> str:
    """A column's name without letter case, spaces, `_` and `-`, or numpy.savetxt's `# `."""
    return normalize_name(normalize("NFKC", " ".join(name.removeprefix("# ").split())))


class Columns:
    """The wanted columns: the label, the user if there is one, then the texts or features."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        keys = ("label", "user") if options["user"] else ("label",)
        inputs = "text" if options["text"] else "features"
        self._wanted = [(key, options[key]) for key in keys]
        self._wanted += [(inputs, name) for name in options[inputs]]
        self.first_input = len(keys)
        self._is_settled = False

    @property
    def names(self) -> list[str]:
        return [name for _, name in self._wanted]

    def found_in(self, header: Sequence[str]) -> int:
        """How many of the wanted names `header` has."""
        return sum(map(bool, self._matches(header)))

    def locate(self, header: Sequence[str], where: str, hint: str = "") -> list[int]:
        """The places of the wanted columns. The first file settles what a `*` stands for."""
        if self._is_settled:
            hint = (
                " An earlier file has that column. Let `source` list only the files that do: "
                "without a test file, `test_ratio` of the rows is held out."
            )
        chosen: dict[int, tuple[str, str]] = {}
        for (key, name), places in zip(self._wanted, self._matches(header), strict=True):
            if not places:
                shown = [cell.strip()[:40] for cell in header[:30]]
                raise FedpipeError(
                    f"{where}: `{key}` names an {unknown_name('column', name, shown)}{hint}"
                )
            if len(places) > 1 and not _is_pattern(key, name, header):
                raise FedpipeError(
                    f"{where}: {len(places)} columns are called {name!r}, so `{key}` is "
                    "ambiguous. Rename one."
                )
            if places[0] in chosen:
                raise FedpipeError(
                    f"{where}: the column {name!r} is named twice, by `{chosen[places[0]][0]}` "
                    f"and by `{key}`. Keep one."
                )
            chosen |= {place: (key, header[place]) for place in places}
        self._wanted, self._is_settled = list(chosen.values()), True
        return list(chosen)

    def _matches(self, header: Sequence[str]) -> list[list[int]]:
        alike: dict[str, list[int]] = {}
        for place, cell in enumerate(header):
            alike.setdefault(folded(cell), []).append(place)
        matches = []
        for _, name in self._wanted:
            places = alike.get(folded(name), [])
            matches.append([place for place in places if header[place] == name] or places)
        taken = {place for places in matches for place in places}
        for (key, name), places in zip(self._wanted, matches, strict=True):
            if _is_pattern(key, name, header):
                pattern = folded(name).replace("[", "[[]").replace("?", "[?]")
                places[:] = (
                    place
                    for place, cell in enumerate(header)
                    if place not in taken
                    and not _INDEX_COLUMN.fullmatch(cell)
                    and fnmatchcase(folded(cell), pattern)
                )
                taken.update(places)
        return matches


def _is_pattern(key: str, name: str, header: Sequence[str]) -> bool:
    return key == "features" and "*" in name and name not in header
