"""Matches the column names in a config to the header of a table."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any
from unicodedata import normalize

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.options import normalize_name

_INDEX_COLUMN = re.compile(r"\s*|Unnamed: \d+|__index_level_\d+__")  # as pandas and R write it


def normalize_column(name: str) -> str:
    """Return a column's name without letter case, spaces, `_`, `-` or numpy.savetxt's `# `."""
    return normalize_name(normalize("NFKC", " ".join(name.removeprefix("# ").split())))


class WantedColumns:
    """The columns to read: the label, the user if there is one, then the texts or features."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        keys = ("label", "user") if options["user"] else ("label",)
        inputs = "text" if options["text"] else "features"
        self._wanted = [(key, options[key]) for key in keys]
        self._wanted += [(inputs, name) for name in options[inputs]]
        self.first_input = len(keys)
        self._located_before = False

    @property
    def names(self) -> list[str]:
        return [name for _, name in self._wanted]

    def found_in(self, header: Sequence[str]) -> int:
        """Return how many of the wanted names are in `header`."""
        return sum(map(bool, self._matches(header)))

    def locate(self, header: Sequence[str], where: str, hint: str = "") -> list[int]:
        """Return the indices of the wanted columns in `header`, or raise.

        The first file determines which columns a `*` matches. `where` starts an error's message,
        and `hint` ends the message for a missing column.
        """
        if self._located_before:
            hint = (
                " An earlier file has that column. Let `source` list only the files that do: "
                "without a test file, `test_ratio` of the rows is held out."
            )
        chosen: dict[int, tuple[str, str]] = {}
        for (key, name), indices in zip(self._wanted, self._matches(header), strict=True):
            if not indices:
                shown = [cell.strip()[:40] for cell in header[:30]]
                raise FedpipeError(
                    f"{where}: `{key}` names an {unknown_name('column', name, shown)}{hint}"
                )
            if len(indices) > 1 and not _is_pattern(key, name, header):
                raise FedpipeError(
                    f"{where}: {len(indices)} columns are called {name!r}, so `{key}` is "
                    "ambiguous. Rename one."
                )
            if indices[0] in chosen:
                raise FedpipeError(
                    f"{where}: the column {name!r} is named twice, by `{chosen[indices[0]][0]}` "
                    f"and by `{key}`. Keep one."
                )
            chosen |= {index: (key, header[index]) for index in indices}
        self._wanted, self._located_before = list(chosen.values()), True
        return list(chosen)

    def _matches(self, header: Sequence[str]) -> list[list[int]]:
        by_name: dict[str, list[int]] = {}
        for index, cell in enumerate(header):
            by_name.setdefault(normalize_column(cell), []).append(index)
        matches = []
        for _, name in self._wanted:
            indices = by_name.get(normalize_column(name), [])
            matches.append([index for index in indices if header[index] == name] or indices)
        taken = {index for indices in matches for index in indices}
        for (key, name), indices in zip(self._wanted, matches, strict=True):
            if _is_pattern(key, name, header):
                pattern = normalize_column(name).replace("[", "[[]").replace("?", "[?]")
                indices[:] = (
                    index
                    for index, cell in enumerate(header)
                    if index not in taken
                    and not _INDEX_COLUMN.fullmatch(cell)
                    and fnmatchcase(normalize_column(cell), pattern)
                )
                taken.update(indices)
        return matches


def _is_pattern(key: str, name: str, header: Sequence[str]) -> bool:
    return key == "features" and "*" in name and name not in header
