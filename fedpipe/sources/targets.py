"""Collects the labels of all blocks into one array, in the way of the dataset's task."""

import json
import math
from collections.abc import Collection, Sequence
from dataclasses import asdict
from itertools import chain
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.sources.labels import flag_error
from fedpipe.sources.names import (
    Numbering,
    are_numbers,
    in_one_form,
    is_missing,
    renumber,
    untyped_names,
)
from fedpipe.sources.raw import RawDataset
from fedpipe.store.data import TargetScale
from fedpipe.store.ragged import Ragged

MAX_LABEL_CELLS = 4 << 30


class Classes:
    """Labels become int64 `(rows,)`."""

    def __init__(self, raw: RawDataset, mapped: Collection[Any]) -> None:
        """`mapped` are the names that `label_map` gives."""
        self._raw, self._mapped, self._names = raw, mapped, Numbering()
        self._blocks: list[np.ndarray] = []

    def add(self, labels: Any) -> None:
        self._blocks.append(self._ids(labels).astype(np.int64))

    def unlabelled(self) -> np.ndarray:
        """Return the rows that prove to have no label, such as an NA among numbers."""
        if not (names := self._spelled()):
            return np.empty(0, np.intp)
        own = [name for name in names if name not in self._mapped]
        gaps = {"", *filter(is_missing, own)} if are_numbers(own) else {""}
        is_gap = np.array([name in gaps for name in names])
        return np.flatnonzero(is_gap[np.concatenate(self._blocks)])

    def finish(self, kept: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """Return all rows' labels, and their names. Only the `kept` rows decide the names."""
        labels = np.concatenate(self._blocks)
        if self._raw.classes is not None or not len(labels):
            return labels, list(self._raw.classes or ())
        labels[kept], classes = renumber(labels[kept], self._spelled())
        return labels, classes

    def attributes(self, train: np.ndarray) -> dict[str, str]:
        """Return what data.h5 needs to say of these labels, given the train part's."""
        return {}

    def _spelled(self) -> list[str]:
        names = in_one_form(self._names.names())
        return names if self._raw.labels_are_text else untyped_names(names, self._mapped)

    def _ids(self, labels: Sequence[str] | np.ndarray) -> np.ndarray:
        classes = self._raw.classes
        if classes is None:
            return self._names.ids(map(str, labels))
        if not isinstance(labels, np.ndarray):
            index_of = {name: index for index, name in enumerate(classes)}
            if unknown := set(labels).difference(index_of):
                raise unknown_name("label", min(unknown), classes)
            return np.array([index_of[label] for label in labels])
        if len(outside := labels[(labels < 0) | (labels >= len(classes))]):
            raise FedpipeError(
                f"the source has the label {outside[0]}, but this dataset's labels are 0 to "
                f"{len(classes) - 1}. Check that `source` holds the right dataset."
            )
        return labels


class Targets(Classes):
    """Labels stay float32 `(rows, targets)`."""

    def add(self, labels: np.ndarray) -> None:
        if self._blocks and labels.shape[1] != self._blocks[0].shape[1]:
            raise FedpipeError("every row needs the same number of targets. Check `label`.")
        self._blocks.append(labels)

    def finish(self, kept: np.ndarray) -> tuple[np.ndarray, list[str]]:
        targets, names = np.concatenate(self._blocks), self._raw.label_columns or ["target"]
        if len(names) != targets.shape[1]:  # a column of lists
            names = [f"{names[0]}[{k}]" for k in range(targets.shape[1])]
        return targets, list(names)

    def attributes(self, train: np.ndarray) -> dict[str, str]:
        means, deviations = [], []
        for column in train.T:
            # Exact sums, so that every machine gets the same digest.
            values = column.astype(np.float64)
            means.append(math.fsum(values) / len(values))
            deviations.append(math.sqrt(math.fsum((values - means[-1]) ** 2) / len(values)) or 1.0)
        scale = json.dumps(asdict(TargetScale(means, deviations)))
        shape = {"target_shape": json.dumps(axes)} if (axes := self._raw.target_shape) else {}
        return {"task": "regression", "target_scale": scale, **shape}


class TimesAndEvents(Targets):
    def finish(self, kept: np.ndarray) -> tuple[np.ndarray, list[str]]:
        targets, names = super().finish(kept)
        return targets, ["time", "event"] if names == ["0", "1"] else names

    def attributes(self, train: np.ndarray) -> dict[str, str]:
        if not train[:, 1].any():
            raise FedpipeError(
                "no training row has an event, so nothing can be learnt. Check `label`."
            )
        return {"task": "survival"}


class LabelSets(Classes):
    """Lists of names become uint8 `(rows, labels)`."""

    def __init__(self, raw: RawDataset, mapped: Collection[Any]) -> None:
        super().__init__(raw, mapped)
        self._sizes: list[np.ndarray] = []

    def add(self, labels: Sequence[Sequence[str]]) -> None:
        if self._raw.classes is not None:
            labels = [list(filter(None, row)) for row in labels]
        super().add(list(chain.from_iterable(labels)))
        self._sizes.append(np.fromiter(map(len, labels), np.int64))

    def unlabelled(self) -> np.ndarray:
        """Among lists of flags, an empty cell is a gap. Among lists of names, it names none."""
        return np.flatnonzero((np.concatenate(self._sizes) == 0) & self._are_flags())

    def _are_flags(self) -> bool:
        """Return whether the lists are like [0, 1, 0], and not like [2, 5] or [sea, sky]."""
        sizes, names = np.concatenate(self._sizes), self._flag_names()
        if not are_numbers(names) or sizes.max() < 2:
            return False
        is_even, ids = sizes[sizes > 0].min() == sizes.max(), np.concatenate(self._blocks)
        if set(names) <= {"0", "1", "-1", ""}:
            return bool(is_even or sizes.max() > 2)
        rows = np.sort(ids.reshape(-1, sizes.max())) if is_even else np.zeros((1, 1))
        repeats = (rows[:, 1:] == rows[:, :-1]).any(1).mean() > 0.5 and "0" in names
        are_scores = is_even and all(0 <= float(name or 0) <= 1 for name in names)
        return bool(repeats or are_scores)

    def _flag_names(self) -> list[str]:
        return [{"true": "1", "false": "0"}.get(name.lower(), name) for name in self._spelled()]

    def finish(self, kept: np.ndarray) -> tuple[np.ndarray, list[str]]:
        sizes, ids = np.concatenate(self._sizes), np.concatenate(self._blocks)
        if self._are_flags():
            if odd := set(names := self._flag_names()) - {"0", "1"}:
                raise flag_error("an item of a list of labels", min(odd))
            if sizes[sizes > 0].min() < sizes.max():
                raise FedpipeError("the lists of 0 and 1 differ in their length. Check `label`.")
            flags = np.zeros((len(sizes), sizes.max()), np.uint8)
            flags[sizes > 0] = (np.array(names) == "1")[ids].reshape(-1, sizes.max())
            return flags, list(map(str, range(sizes.max())))
        is_named = np.ones(len(ids), bool)
        if self._raw.classes is None:
            is_named = np.array(list(map(bool, self._names.names())), bool)[ids]
        if not is_named.any():
            raise FedpipeError("no row has any label. Check `label`.")
        ids, names = super().finish(is_named)
        if len(sizes) * len(names) > MAX_LABEL_CELLS:
            raise FedpipeError(
                f"{len(sizes):,} rows × {len(names):,} labels is past the limit of "
                f"{MAX_LABEL_CELLS:,}. Check `label`, or keep only the commoner labels."
            )
        matrix = np.zeros((len(sizes), len(names)), np.uint8)
        matrix[Ragged.from_sizes(ids, sizes).owners[is_named], ids[is_named]] = 1
        return matrix, names

    def attributes(self, train: np.ndarray) -> dict[str, str]:
        return {"task": "multilabel"}


LABEL_COLLECTORS = {"regression": Targets, "multilabel": LabelSets, "survival": TimesAndEvents}
