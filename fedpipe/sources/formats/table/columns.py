"""Matches the column names in a config to the header of a table."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.sources.names import normalize_column

# As pandas and R write it, also when a table has been saved and read several times.
_INDEX_COLUMN = re.compile(r"\s*|Unnamed: \d+(\.\d+)*|__index_level_\d+__|\.\.\.\d+")
_KEYS = "label", "user", "groups", "text", "features", "image"
_INPUTS = _KEYS[3:]


class WantedColumns:
    """The columns to read: the labels, any user and groups, and then the inputs."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        listed = {key: options[key] or [] for key in _KEYS}
        self._given = self._wanted = [
            (key, name)
            for key, names in listed.items()
            for name in ([names] if isinstance(names, str) else names)
        ]
        self._options, self._seen = options, dict[str, None]()  # the columns of all files so far
        several = options.get("task") not in (None, "classification")
        self._pattern_keys = ("label", "features") if several else ("features",)
        self._first = ""  # the place of the first header
        self.has_patterns = any(self._is_pattern(key, name, ()) for key, name in self._given)
        # These are set once the columns are located.
        self.by_pattern: list[bool] = []  # for each column, whether only a pattern names it
        self.has_label_columns = False  # whether each label has a column, or one column has all

    @property
    def names(self) -> list[str]:
        return [name for _, name in self._wanted]

    @property
    def first_input(self) -> int:
        return sum(key not in _INPUTS for key, _ in self._wanted)

    def count(self, key: str) -> int:
        return sum(own == key for own, _ in self._wanted)

    def found_in(self, header: Sequence[str]) -> int:
        """Return how many of the wanted names are in `header`."""
        return sum(map(bool, self._matches(self._given, header)))

    def are_all_in(self, header: Sequence[str]) -> bool:
        return all(self._matches(self._given, header))

    def locate(self, header: Sequence[str], where: str, hint: str = "") -> list[int]:
        """Return the indices of the wanted columns in `header`, or raise.

        The first file determines which columns a `*` matches, and their order. `where` starts an
        error's message, and `hint` ends the message for a missing column.
        """
        if self._first:
            hint = (
                " An earlier file has that column. Leave it out, as with `exclude`; or let "
                "`source` list only the files that have it: without a test file, `test_ratio` of "
                "the rows is held out."
            )
        chosen: list[tuple[str, int, bool]] = []
        key_of: dict[int, str] = {}
        matches = self._matches(self._wanted, header)
        for (key, name), indices in zip(self._wanted, matches, strict=True):
            if not indices:
                shown = [cell.strip()[:40] for cell in header[:30]]
                raise FedpipeError(
                    f"{where}: `{key}` names an {unknown_name('column', name, shown)}{hint}"
                )
            is_pattern = self._is_pattern(key, name, header)
            if len(indices) > 1 and not is_pattern:
                raise FedpipeError(
                    f"{where}: {len(indices)} columns are called {name!r}, so `{key}` is "
                    "ambiguous. Rename one."
                )
            if key != "groups":  # a group may also be the user, or a feature
                if indices[0] in key_of:
                    raise FedpipeError(
                        f"{where}: the column {name!r} is named twice, by `{key_of[indices[0]]}` "
                        f"and by `{key}`. Keep one."
                    )
                key_of |= dict.fromkeys(indices, key)
            chosen += [(key, index, is_pattern) for index in indices]
        self._wanted = [(key, header[index]) for key, index, _ in chosen]
        self._seen |= dict.fromkeys(header)
        if not self._first:
            self._first, self.by_pattern = where, [is_pattern for _, _, is_pattern in chosen]
            self.has_label_columns = self.count("label") > 1 or self.by_pattern[0]
        elif more := {*chain(*self._matches(self._given, header))} - {*chain(*matches)}:
            raise FedpipeError(
                f"{where}: the column {header[min(more)]!r} is not in {self._first}. Add it there, "
                "with empty cells if it has no values, or name it in `exclude`."
            )
        return [index for _, index, _ in chosen]

    def named_by(self, key: str, among: Sequence[str] | None = None) -> list[str]:
        """Return the features, or those `among`, that the config's `key` names. Each must match."""
        names, found = among or self.names[self.first_input :], []
        for name in self._options[key] or ():
            if not (hits := [names[index] for index in _fitting(name, names)]):
                error = unknown_name("column" if among else "feature", name, names[:30])
                raise FedpipeError(f"`{key}` names an {error}")
            found += hits
        return found

    def check_excluded(self) -> None:
        """Raise if a column that was meant to be left out has quietly stayed a feature."""
        excluded = set(map(normalize_column, self._options["exclude"] or ()))
        for name in self.named_by("exclude", list(self._seen)):
            if normalize_column(name) in excluded and name in self.names[self.first_input :]:
                raise FedpipeError(f"{name!r} is in `features` and in `exclude`. Keep one.")

    def _matches(self, wanted: Sequence[tuple[str, str]], header: Sequence[str]) -> list[list[int]]:
        by_name: dict[str, list[int]] = {}
        for index, name in enumerate(map(normalize_column, header)):
            by_name.setdefault(name, []).append(index)
        matches = []
        for _, name in wanted:
            indices = by_name.get(normalize_column(name), [])
            matches.append([index for index in indices if header[index] == name] or indices)
        taken = {index for indices in matches for index in indices}
        taken.update(*(_fitting(name, header) for name in self._options["exclude"] or ()))
        for (key, name), indices in zip(wanted, matches, strict=True):
            if self._is_pattern(key, name, header):
                fitting = (k for k in _fitting(name, header) if k not in taken)
                indices[:] = (k for k in fitting if not _INDEX_COLUMN.fullmatch(header[k]))
                taken.update(indices)
        return matches

    def _is_pattern(self, key: str, name: str, header: Sequence[str]) -> bool:
        return key in self._pattern_keys and "*" in name and name not in header


def _fitting(pattern: str, names: Sequence[str]) -> list[int]:
    """Return the indices of the `names` that fit a pattern, in which only `*` is special."""

    def fitting(plain: Callable[[str], str]) -> list[int]:
        fits = re.compile(".*".join(map(re.escape, plain(pattern).split("*")))).fullmatch
        return [index for index, name in enumerate(names) if fits(plain(name))]

    # Beside y_1 and y_2, y_* does not mean year.
    apart = fitting(lambda name: re.sub(r"[\s_-]+", " ", name.lower())) if "*" in pattern else []
    return apart or fitting(normalize_column)
