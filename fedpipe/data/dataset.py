"""The torch Dataset over the memory-mapped arrays of data.h5."""

import operator
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
from torch.utils.data import Dataset

from fedpipe.data.batch.collate import LazySamples, collate
from fedpipe.data.batch.gather import Batch
from fedpipe.data.batch.options import BatchOptions
from fedpipe.data.batcher import Batcher
from fedpipe.data.part_view import PartView
from fedpipe.errors import FedpipeError
from fedpipe.store.data import LABELLED_TASKS


class RowDataset(Dataset[Any]):
    """The given `rows` of a part, or the whole part, as samples `(x, label)`.

    Samples are normalised and never augmented. `label` is an int; float32 `(outputs,)` for
    regression, multi-label and survival data; an int64 mask; or None for data without labels. `x`
    is one of:

    - an image: float32 `(channels, height, width)`
    - features: float32 `(features,)`
    - a sentence: float32 word vectors `(tokens, embed_dim)`, or int64 ids `(tokens,)`
    - a pair: a tuple of two sentences
    - a `Dialogue`, whose label is bool `(turns,)` and true for the turns to predict

    A DataLoader with `collate_fn=dataset.collate` yields the batches that `Federation` lists.
    """

    samples_class: ClassVar[type[LazySamples]] = LazySamples
    collate: Callable[[Sequence[Any]], Batch] = staticmethod(collate)

    def __init__(self, view: PartView, rows: np.ndarray | None = None) -> None:
        self.view = view
        self._rows = rows
        if view.data.padding_id:
            self.collate = partial(collate, padding_id=view.data.padding_id)

    def __len__(self) -> int:
        return len(self.view.part if self._rows is None else self._rows)

    @property
    def rows(self) -> np.ndarray:
        """Each sample's row number in its part of data.h5: int64 `(samples,)`."""
        return np.arange(len(self)) if self._rows is None else self._rows

    @property
    def targets(self) -> np.ndarray:
        """The stored labels: classes `(samples,)`, or targets or labels `(samples, outputs)`."""
        if self.view.data.task not in LABELLED_TASKS:
            raise FedpipeError(f"{self.view.data.path} holds data without labels.")
        labels = self.view.part.labels
        return labels if self._rows is None else labels[self._rows]

    def rows_in_range(self, indices: range) -> np.ndarray | range:
        """Return the row numbers of consecutive samples, without allocating an array."""
        return indices if self._rows is None else self._rows[indices.start : indices.stop]

    def row_numbers(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        """Return the row numbers of the samples at `indices`, which may be negative."""
        requested, count = np.asarray(indices, np.int64), len(self)
        if self._rows is not None:
            return self._rows[requested]
        if requested.min(initial=0) >= 0 and requested.max(initial=-1) < count:
            return requested
        if len(invalid := requested[(requested < -count) | (requested >= count)]):
            raise IndexError(f"index {invalid[0]} is out of range for {count} samples")
        return requested % count

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self.samples_class(batch=self._batcher(self.row_numbers([operator.index(index)])))[0]

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Any]:
        if not can_gather(self):
            return [self[index] for index in indices]
        return self.samples_class(batch=self._batcher(self.row_numbers(indices)))

    def apply_collate(self, batch: Batch, collate_fn: Callable[[Any], Any]) -> Any:
        """Return what `collate_fn` makes of the samples of an already gathered batch."""
        return batch if collate_fn is collate else collate_fn(self.samples_class(batch=batch))

    @cached_property
    def _batcher(self) -> Batcher:
        return Batcher(self.view, BatchOptions())


def can_gather(dataset: object) -> bool:
    """Return whether `dataset` can be read a batch at a time, bypassing its `__getitem__`.

    That holds for a `RowDataset`, unless a subclass overrides `__getitem__`.
    """
    return isinstance(dataset, RowDataset) and type(dataset).__getitem__ is RowDataset.__getitem__
