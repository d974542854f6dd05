"""Torch Datasets on the mapped arrays of a data.h5."""

import operator
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from torch.utils.data import Dataset

from fedpipe.data.batch.collate import LazySamples, collate
from fedpipe.data.batch.gather import Batch
from fedpipe.data.batch.options import BatchOptions
from fedpipe.data.batcher import Batcher
from fedpipe.data.part_view import PartView
from fedpipe.errors import FedpipeError


class RowDataset(Dataset[Any]):
    """Some rows of a part, or all of it. A sample is `(x, label)`, normalised, never augmented.

    x is an image C×H×W, features F, a sentence (vectors T×D, or ids T), a pair of sentences, or
    a dialogue. Data without labels has None for each.
    """

    samples: ClassVar[type[LazySamples]] = LazySamples
    collate: Callable[[Sequence[Any]], Batch] = staticmethod(collate)

    def __init__(self, view: PartView, rows: np.ndarray | None = None) -> None:
        self.view = view
        self._rows = rows

    def __len__(self) -> int:
        return len(self.view.part if self._rows is None else self._rows)

    @property
    def rows(self) -> np.ndarray:
        """Each sample's row number in its part of data.h5."""
        return np.arange(len(self)) if self._rows is None else self._rows

    @property
    def targets(self) -> np.ndarray:
        """Each sample's label."""
        if self.view.data.task != "classification":
            raise FedpipeError(f"{self.view.data.path} holds data without labels.")
        labels = self.view.part.labels
        return labels if self._rows is None else labels[self._rows]

    def rows_at(self, places: range) -> np.ndarray | range:
        """The row numbers of a run of samples, in no memory of their own."""
        return places if self._rows is None else self._rows[places.start : places.stop]

    def locate(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        """The row numbers of some samples. Negative indices count from the end."""
        wanted, count = np.asarray(indices, np.int64), len(self)
        if self._rows is not None:
            return self._rows[wanted]
        if wanted.min(initial=0) >= 0 and wanted.max(initial=-1) < count:
            return wanted
        if len(wrong := wanted[(wanted < -count) | (wanted >= count)]):
            raise IndexError(f"index {wrong[0]} is out of range for {count} samples")
        return wanted % count

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self.samples(batch=self._gather(self.locate([operator.index(index)])))[0]

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Any]:
        if not can_gather(self):
            return [self[index] for index in indices]
        return self.samples(batch=self._gather(self.locate(indices)))

    def apply_collate(self, batch: Batch, collate_fn: Callable[[Any], Any]) -> Any:
        """What `collate_fn` makes of the samples of a gathered batch."""
        return batch if collate_fn is collate else collate_fn(self.samples(batch=batch))

    @cached_property
    def _gather(self) -> Batcher:
        return Batcher(self.view, BatchOptions())


def can_gather(dataset: object) -> bool:
    """Whether a gather gives this dataset's samples: it is ours, and no subclass changes them."""
    return isinstance(dataset, RowDataset) and type(dataset).__getitem__ is RowDataset.__getitem__
