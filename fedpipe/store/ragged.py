"""Lists of unequal length in two flat arrays, such as sentences' tokens or clients' rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Ragged:
    """A list of lists, in which list i is `values[offsets[i]:offsets[i + 1]]`.

    ragged = Ragged.from_lists([[5], [], [1, 2]])
    ragged.values, ragged.offsets  # [5, 1, 2], [0, 1, 1, 3]
    ragged.sizes, ragged.owners    # [1, 0, 2], [0, 2, 2]
    """

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_sizes(cls, values: np.ndarray, sizes: ArrayLike) -> Self:
        return cls(values, np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)]))

    @classmethod
    def from_lists(cls, lists: Sequence[Sequence[int] | np.ndarray]) -> Self:
        arrays = [np.asarray(items, np.int64) for items in lists]
        values = np.concatenate([np.empty(0, np.int64), *arrays])
        return cls.from_sizes(values, [len(array) for array in arrays])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        index = range(len(self))[index]
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.values[start:end] for start, end in pairwise(self.offsets))

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def owners(self) -> np.ndarray:
        """For each of `values`, the index of the list that contains the value."""
        return np.repeat(np.arange(len(self)), self.sizes)

    def sizes_at(self, indices: np.ndarray) -> np.ndarray:
        """Return `sizes[indices]`, at a cost that does not depend on the other lists."""
        return self.offsets[indices + 1] - self.offsets[indices]

    def chunks(self, values: int) -> Iterator[Self]:
        """Yield consecutive groups of whole lists, each with about so many `values`."""
        start = 0
        while start < len(self):
            first = self.offsets[start]
            stop = min(int(np.searchsorted(self.offsets, first + values)), len(self))
            offsets = self.offsets[start : stop + 1]
            yield type(self)(self.values[first : offsets[-1]], offsets - first)
            start = stop

    def take(self, indices: ArrayLike) -> Self:
        """Return the lists at `indices`, at a cost that does not depend on the other lists."""
        chosen = np.asarray(indices, np.int64)
        starts = self.offsets[chosen]
        sizes = self.offsets[chosen + 1] - starts
        positions = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
        positions += np.arange(len(positions))
        return self.from_sizes(self.values.take(positions, 0), sizes)
