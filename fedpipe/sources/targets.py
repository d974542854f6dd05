"""Collects the labels of all blocks into one array, in the way of the dataset's task."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from itertools import chain
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.sources.names import Numbering, class_name, renumber
from fedpipe.sources.raw import RawDataset
from fedpipe.store.data import TargetScale
from fedpipe.store.ragged import Ragged

MAX_LABEL_CELLS = 4 << 30


class Classes:
    """Labels become int64 `(rows,)`."""

    def __init__(self, raw: RawDataset) -> None:
        self._raw, self._names = raw, Numbering()
        self._blocks: list[np.ndarray] = []

    def add(self, labels: Any) -> None:
        self._blocks.append(self._ids(labels).astype(np.int64))

    def finish(self, kept: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """Return all rows' labels, and their names. Only the `kept` rows decide the names."""
        labels = np.concatenate(self._blocks)
        if self._raw.classes is not None or not len(labels):
            return labels, list(self._raw.classes or ())
        labels[kept], classes = renumber(labels[kept], list(map(class_name, self._names.names())))
        return labels, classes

    def attributes(self, train: np.ndarray) -> dict[str, str]:
        """Return what data.h5 needs to say of these labels, given the train part's."""
        return {}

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
        return {"task": "regression", "target_scale": scale}


class LabelSets(Classes):
    """Lists of names become uint8 `(rows, labels)`."""

    def __init__(self, raw: RawDataset) -> None:
        super().__init__(raw)
        self._sizes: list[np.ndarray] = []

    def add(self, labels: Sequence[Sequence[str]]) -> None:
        super().add(list(chain.from_iterable(labels)))
        self._sizes.append(np.fromiter(map(len, labels), np.int64))

    def finish(self, kept: np.ndarray) -> tuple[np.ndarray, list[str]]:
        sizes = np.concatenate(self._sizes)
        if not sizes.any():
            raise FedpipeError("no row has any label. Check `label`.")
        ids, names = super().finish(np.ones(sizes.sum(), bool))
        if set(names) <= {"0", "1", "false", "true"} and 2 <= sizes.min() == sizes.max():
            flags = np.isin(names, ["1", "true"])[ids].reshape(len(sizes), -1)  # such as [0, 1, 0]
            return flags.astype(np.uint8), list(map(str, range(sizes[0])))
        if len(sizes) * len(names) > MAX_LABEL_CELLS:
            raise FedpipeError(
                f"{len(sizes):,} rows × {len(names):,} labels is past the limit of "
                f"{MAX_LABEL_CELLS:,}. Check `label`, or keep only the commoner labels."
            )
        matrix = np.zeros((len(sizes), len(names)), np.uint8)
        matrix[Ragged.from_sizes(ids, sizes).owners, ids] = 1
        return matrix, names

    def attributes(self, train: np.ndarray) -> dict[str, str]:
        return {"task": "multilabel"}


LABEL_COLLECTORS = {"regression": Targets, "multilabel": LabelSets}
