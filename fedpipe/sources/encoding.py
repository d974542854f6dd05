"""Fills gaps in features and encodes categories one-hot, with what the train part shows."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.names import folded, sorted_names
from fedpipe.store.data import Part
from fedpipe.store.digest import blocks
from fedpipe.store.spool import Spool

log = logging.getLogger(__name__)

_VALUES_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class Column:
    """What the next `width` of a reader's features hold: numbers, or indices of `categories`."""

    name: str
    width: int = 1  # more for a column of lists
    categories: Sequence[str] | None = None  # two may be equal, and are then one
    merges_spellings: bool = False
    by_pattern: bool = False  # whether only a `*` names it

    def key(self, category: str) -> str:
        """Return what the spellings of a category share. Codes such as Aa and AA stay apart."""
        is_word = self.merges_spellings and (len(category) > 2 or category.lower() == "no")
        return folded(category).rstrip(".") if is_word else category


@dataclass(frozen=True)
class Encoding:
    """How one column becomes features. It has either `means` or `categories`."""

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


def spans_of(widths: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))]


def encode_parts(
    columns: Sequence[Column] | None, parts: dict[str, Part], scratch: Path
) -> tuple[dict[str, Part], dict[str, Any]]:
    """Return the parts with their final features, and the entries for the dataset's `info`."""
    features = {name: part.features for name, part in parts.items() if part.features is not None}
    if columns is None:
        if not any(np.isnan(one[rows]).any() for one in features.values() for rows in blocks(one)):
            return parts, {}
        columns = [Column(f"x[{k}]") for k in range(features["train"].shape[1])]
    spans = spans_of([column.width for column in columns])
    tallies = {name: _Tally(values, columns, spans) for name, values in features.items()}
    encodings, gaps, unseen = [], {}, {}
    for column, span in zip(columns, spans, strict=True):
        encodings.append(encoding := _fit(column, span, tallies["train"], tallies["test"]))
        gaps[column.name] = sum(int(one.gaps[span].max()) for one in tallies.values())
        if column.categories:
            is_new = _places(column, encoding) < 0
            unseen[column.name] = sum(
                int(one.counts[span.start] @ is_new) for one in tallies.values()
            )
    names = [name for encoding in encodings for name in encoding.feature_names]
    info: dict[str, Any] = {"columns": list(map(asdict, encodings)), "feature_names": names}
    for key, counts in ("missing_values", gaps), ("unseen_categories", unseen):
        info[key] = {name: count for name, count in counts.items() if count}
    if not info["missing_values"] and all(one.means for one in encodings):
        return parts, info

    encode, step = Encoder(columns, encodings), -(-_VALUES_AT_ONCE // len(names))
    for name, values in features.items():
        spool = Spool(scratch, np.float32, (len(names),))
        for start in range(0, len(values), step):
            spool.extend(encode(values[start : start + step]))
        parts = parts | {name: replace(parts[name], features=spool.finish())}
    return parts, info


class Encoder:
    """Maps a reader's features to the final ones, both float32 `(rows, features)`."""

    def __init__(self, columns: Sequence[Column], encodings: Sequence[Encoding]) -> None:
        # Pairs of an index among the reader's features and one among the final ones.
        numbers, marks, self._one_hot, self._width, start = [], [], [], 0, 0
        for column, encoding in zip(columns, encodings, strict=True):
            numbers += [(start + k, self._width + k) for k in range(len(encoding.means or ()))]
            if column.categories:
                self._one_hot.append((start, self._width, np.append(_places(column, encoding), -1)))
            self._width += len(encoding.feature_names)
            marks += [
                (start + k, self._width - 1) for k in range(column.width * encoding.marks_gaps)
            ]
            start += column.width
        self._numbers, self._marks = (np.array(x, int).reshape(-1, 2).T for x in (numbers, marks))
        self._means = np.array([mean for one in encodings for mean in one.means or ()], np.float32)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        out, gaps = np.zeros((len(values), self._width), np.float32), np.isnan(values)
        source, target = self._numbers
        out[:, target] = np.where(gaps[:, source], self._means, values[:, source])
        rows, marked = np.nonzero(gaps[:, self._marks[0]])
        out[rows, self._marks[1][marked]] = 1
        for index, first, places in self._one_hot:
            hot = places[np.where(gaps[:, index], -1, values[:, index]).astype(np.intp)]
            out[np.flatnonzero(hot >= 0), first + hot[hot >= 0]] = 1
        return out


def _places(column: Column, encoding: Encoding) -> np.ndarray:
    """Return the index of each of the column's categories in `encoding`, or −1 if it is unseen."""
    index_of = {column.key(name): k for k, name in enumerate(encoding.categories or ())}
    return np.array([index_of.get(column.key(name), -1) for name in column.categories or ()])


class _Tally:
    """A part's gaps and sums, and its counts of each category, by the feature's index."""

    def __init__(self, values: np.ndarray, columns: Sequence[Column], spans: list[slice]) -> None:
        self.rows, width = values.shape
        self.gaps, self.sums = np.zeros(width, np.int64), np.zeros(width)
        pairs = zip(columns, spans, strict=True)
        self.counts = {
            at.start: np.zeros(len(x.categories), int) for x, at in pairs if x.categories
        }
        for start in range(0, self.rows, step := -(-_VALUES_AT_ONCE // width)):
            present = ~np.isnan(block := values[start : start + step])
            self.gaps += len(block) - present.sum(0)
            self.sums += block.sum(0, np.float64, where=present)
            for k, counts in self.counts.items():
                counts += np.bincount(block[present[:, k], k].astype(int), minlength=len(counts))


def _fit(column: Column, span: slice, train: _Tally, test: _Tally) -> Encoding:
    name, gaps = column.name, int(train.gaps[span].max())
    if gaps == train.rows:
        log.warning(f"The column {name!r} has no value in any training row.")
    elif test.gaps[span.start] == test.rows >= 10 and gaps < train.rows / 2:
        raise FedpipeError(
            f"the column {name!r} has no value in any test row. Check `source`, or leave it out of "
            "`features`, as with `exclude`."
        )
    if column.categories is None:
        means = train.sums[span] / np.maximum(train.rows - train.gaps[span], 1)
        return Encoding(name, means.astype(np.float32).tolist(), None, gaps > 0)
    counts = zip(train.counts.get(span.start, ()), column.categories, strict=True)
    seen = [category for count, category in sorted(counts) if count]
    usual = {column.key(category): category for category in seen}
    if rare := [category for category in seen if usual[column.key(category)] != category]:
        log.warning(
            f"{rare[0]!r} in {name!r} is read as {usual[column.key(rare[0])]!r}. To keep spellings "
            "apart, name the column in `categorical`."
        )
    encoding = Encoding(name, None, sorted_names(usual.values()), gaps > 0)
    tested = test.counts.get(span.start, np.empty(0))
    if seen and tested.sum() >= 10 and not tested[_places(column, encoding) >= 0].any():
        log.warning(f"No test row has a category of {name!r} that a training row has.")
    return encoding
