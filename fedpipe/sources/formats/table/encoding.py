"""Fills a table's gaps and encodes its categories one-hot, with what its train part shows."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.formats.table.columns import normalize_column
from fedpipe.sources.formats.table.features import FeatureColumn, category_name, is_gap, number_in
from fedpipe.sources.formats.table.suspects import warn_of_categories
from fedpipe.sources.names import sorted_names
from fedpipe.store.data import Part
from fedpipe.store.spool import Spool

log = logging.getLogger(__name__)

_VALUES_AT_ONCE = 1 << 19
# One-hot, a column of ids grows with the square of the rows. Up to here it only brings a warning.
_MANY_CATEGORIES = 2000


@dataclass(frozen=True)
class Encoding:
    """How one column of the table becomes features. It has either `means` or `categories`."""

    name: str
    means: list[float] | None  # one, or in a column of lists several
    categories: list[str] | None
    marks_gaps: bool  # whether a last feature is 1 for a gap

    @property
    def feature_names(self) -> list[str]:
        names = [f"{self.name}={category}" for category in self.categories or ()]
        if self.means:
            numbered = [f"{self.name}[{k}]" for k in range(len(self.means))]
            names = numbered if len(self.means) > 1 else [self.name]
        return names + [f"{self.name} is missing"] * self.marks_gaps

    def write(self, values: np.ndarray, out: np.ndarray) -> None:
        """Fill `out`, which is zero. A category is its index, or −1 if unseen; a gap is NaN."""
        gaps = np.isnan(values[:, 0])
        if self.means:
            out[:, : len(self.means)] = np.where(gaps[:, None], self.means, values)
        else:
            rows = np.flatnonzero(values[:, 0] >= 0)
            out[rows, values[rows, 0].astype(np.intp)] = 1
        if self.marks_gaps:
            out[:, -1] = gaps


def encode_parts(
    columns: Sequence[FeatureColumn], parts: Mapping[str, Part], scratch: Path
) -> tuple[dict[str, Part], dict[str, Any]]:
    """Return the parts with their final features, and the entries for the dataset's `info`."""
    bounds = np.cumsum([0, *(column.width for column in columns)])
    spans = list(map(slice, bounds[:-1], bounds[1:]))
    tallies = {name: _Tally(part, columns, spans) for name, part in parts.items()}
    encodings = [tallies["train"].fit(index, column) for index, column in enumerate(columns)]
    info = {
        "columns": list(map(asdict, encodings)),
        "feature_names": [name for encoding in encodings for name in encoding.feature_names],
        **_gaps_and_unseen(columns, tallies),
    }
    if not info["missing_values"] and all(encoding.means for encoding in encodings):
        return dict(parts), info

    indices = [_indices(*pair) for pair in zip(columns, encodings, strict=True)]
    width, encoded = len(info["feature_names"]), {}
    for name, part in parts.items():
        assert part.features is not None
        spool, step = Spool(scratch, np.float32, (width,)), -(-_VALUES_AT_ONCE // width)
        for start in range(0, len(part), step):
            block = part.features[start : start + step]
            values = [block[:, span] for span in spans]
            for k, index in enumerate(indices):
                if index is not None:
                    values[k] = index[np.nan_to_num(values[k], nan=-1).astype(np.intp)]
            spool.extend(_encode(encodings, values, width))
        encoded[name] = replace(part, features=spool.finish())
    return encoded, info


def encode_rows(stored: Sequence[Mapping[str, Any]], rows: Any) -> np.ndarray:
    """Return the features of new `rows`: dicts, or a mapping or DataFrame of columns."""
    if not hasattr(rows, "keys"):
        rows = list(rows)
        rows = {key: [row.get(key) for row in rows] for key in {k: 0 for row in rows for k in row}}
    given = {normalize_column(str(key)): key for key in rows}
    encodings, values = [Encoding(**fields) for fields in stored], []
    for encoding in encodings:
        key = encoding.name if encoding.name in rows else given.get(normalize_column(encoding.name))
        if key is None:
            needed = ", ".join(one.name for one in encodings[:30])
            raise FedpipeError(f"the rows have no column {encoding.name!r}. They need {needed}.")
        cells = (
            [rows[key]]
            if isinstance(rows[key], str) or not hasattr(rows[key], "__len__")
            else rows[key]
        )
        values.append(_new_values(encoding, cells))
    if len(set(map(len, values))) > 1:
        raise FedpipeError("the columns must all have the same number of rows.")
    return _encode(encodings, values, sum(len(one.feature_names) for one in encodings))


def _new_values(encoding: Encoding, cells: Sequence[Any]) -> np.ndarray:
    index_of = {name: index for index, name in enumerate(encoding.categories or ())}
    values = np.full((len(cells), len(encoding.means or [0])), np.nan, np.float32)
    for row, given in enumerate(cells):
        # As text, since pandas' NA can neither be compared nor be told from a number otherwise.
        cell = np.asarray(given).tolist() if np.ndim(given) else str(given)
        if given is None or is_gap(cell, among_numbers=bool(encoding.means)):
            continue
        if not encoding.means:
            values[row] = index_of.get(category_name(cell), -1)
        elif len(numbers := number_in(cell, ".") or ()) == values.shape[1]:
            values[row] = numbers
        else:
            raise FedpipeError(
                f"{encoding.name!r} needs {values.shape[1]} number(s), not {given!r}."
            )
    return values


def _encode(encodings: Sequence[Encoding], values: Sequence[np.ndarray], width: int) -> np.ndarray:
    out, start = np.zeros((len(values[0]), width), np.float32), 0
    for encoding, own in zip(encodings, values, strict=True):
        size = len(encoding.means or encoding.categories or ()) + encoding.marks_gaps
        encoding.write(own, out[:, start : (start := start + size)])
    return out


def _indices(column: FeatureColumn, encoding: Encoding) -> np.ndarray | None:
    """Return each category's index in `encoding`, by its number, and last a NaN for the gaps."""
    if column.categories is None:
        return None
    index_of = {name: index for index, name in enumerate(encoding.categories or ())}
    return np.array([*(index_of.get(name, -1) for name in column.categories), np.nan], np.float32)


class _Tally:
    """A part's gaps, sums and counts of categories, for each column."""

    def __init__(
        self, part: Part, columns: Sequence[FeatureColumn], spans: Sequence[slice]
    ) -> None:
        assert part.features is not None
        self._spans, self.rows, width = spans, len(part), part.features.shape[1]
        gaps, self._sums = np.zeros(width, np.int64), np.zeros(width)
        self.counts = {
            k: np.zeros(len(column.categories), np.int64)
            for k, column in enumerate(columns)
            if column.categories is not None
        }
        step = -(-_VALUES_AT_ONCE // width)
        for start in range(0, len(part), step):
            block = part.features[start : start + step]
            present = ~np.isnan(block)
            gaps += len(block) - present.sum(0)
            self._sums += block.sum(0, np.float64, where=present)
            for k, counts in self.counts.items():
                codes = block[present[:, spans[k].start], spans[k].start].astype(np.intp)
                counts += np.bincount(codes, minlength=len(counts))
        self.gaps = [int(gaps[span.start]) for span in spans]

    def fit(self, index: int, column: FeatureColumn) -> Encoding:
        gaps = self.gaps[index]
        if gaps == self.rows:
            log.warning(f"The column {column.name!r} has no value in any training row.")
        if column.categories is None:
            means = self._sums[self._spans[index]] / max(self.rows - gaps, 1)
            return Encoding(column.name, means.astype(np.float32).tolist(), None, gaps > 0)
        seen = (name for name, code in column.categories.items() if self.counts[index][code])
        categories = sorted_names(seen)
        if not column.is_declared:
            if len(categories) > max(_MANY_CATEGORIES, self.rows / 2):
                raise FedpipeError(
                    f"the column {column.name!r} has {len(categories):,} different texts in "
                    f"{self.rows:,} training rows, and each would become a feature. If it holds "
                    "ids or free text, name it in `exclude`; else in `categorical`."
                )
            warn_of_categories(column.name, column.categories)
        return Encoding(column.name, None, categories, gaps > 0)


def _gaps_and_unseen(columns: Sequence[FeatureColumn], tallies: Mapping[str, _Tally]) -> Any:
    """Count, by column, the gaps that are filled and the cells with a category that is unseen."""
    gaps, unseen = {}, {}
    for k, column in enumerate(columns):
        gaps[column.name] = sum(tally.gaps[k] for tally in tallies.values())
        train, held_out = tallies["train"], tallies["test"]
        if held_out.gaps[k] == held_out.rows >= 10 and train.gaps[k] < train.rows / 2:
            log.warning(f"The column {column.name!r} has no value in any test row. Check `source`.")
        if (trained := train.counts.get(k)) is not None:
            counts = sum((tally.counts[k] for tally in tallies.values()), 0 * trained)
            unseen[column.name] = int(counts[trained == 0].sum())
            test = held_out.counts[k]
            if test.sum() >= 10 and not test[trained > 0].any():
                log.warning(
                    f"No test row has a category of {column.name!r} that a training row has. Check "
                    "that the files spell them alike, or name it in `exclude`."
                )
    found = {"missing_values": gaps, "unseen_categories": unseen}
    found = {key: {name: n for name, n in counts.items() if n} for key, counts in found.items()}
    for key, by_column in found.items():
        if by_column:
            log.info(
                f"{key.replace('_', ' ')}: {', '.join(f'{k} {n:,}' for k, n in by_column.items())}"
            )
    return found
