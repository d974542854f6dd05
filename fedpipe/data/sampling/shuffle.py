"""Seeded permutations that can be read from any position.

Ten batches of a large client therefore cost ten batches, and not a shuffle of all its rows. A
permutation is a Feistel network on a grid just large enough for the rows. A result past the last
row goes through the network again (cycle walking: Black and Rogaway, 2002).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain, permutations

import numpy as np

from fedpipe.randomness import keyed_bits

_FEISTEL_ROUNDS = 6
# Rows shuffled at a time: few for a quick first batch, then enough to amortise numpy's overhead.
_FIRST_CHUNK_ROWS, _CHUNK_ROWS = 1024, 16_384
# Up to this size the network cannot reach every permutation, so a table of them all is used.
_MAX_TABLE_SIZE = 8


@dataclass(eq=False)
class PassSampler:
    """A batch sampler for one pass over `indices`: shuffled by `key`, or in order without a key.

    Iterating, as a DataLoader does, begins at the batch `start`.
    """

    batch_size: int
    drop_last: bool
    indices: np.ndarray | range  # a range only without a key
    key: np.ndarray | None = None
    start: int = 0

    def __len__(self) -> int:
        full_batches, rest = divmod(len(self.indices), self.batch_size)
        return full_batches + (rest > 0 and not self.drop_last)

    def batches(self, start: int) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """Yield each batch's indices and draws, both int64 `(batch,)`, from the batch `start` on.

        Without a key, the draws are None.
        """
        size, batch_size = len(self.indices), self.batch_size
        first, end = start * batch_size, min(size, len(self) * batch_size)
        chunk_rows = _FIRST_CHUNK_ROWS
        while first < end:
            chunk = slice(first, min(first + max(1, chunk_rows // batch_size) * batch_size, end))
            if self.key is None:
                indices, draws = np.asarray(self.indices[chunk]), None
            else:
                indices = np.take(self.indices, permutation(self.key, size, chunk))
                draws = augmentation_draws(self.key, np.arange(chunk.start, chunk.stop))
            for at in range(0, len(indices), batch_size):
                batch = slice(at, at + batch_size)
                yield indices[batch], None if draws is None else draws[batch]
            first, chunk_rows = chunk.stop, _CHUNK_ROWS

    def __iter__(self) -> Iterator[list[int]]:
        return (indices.tolist() for indices, _ in self.batches(self.start))


def permutation(key: np.ndarray, size: int, selection: slice = slice(None)) -> np.ndarray:
    """Return the permutation of `range(size)` that `key` seeds, or a `selection` of it."""
    positions = np.arange(*selection.indices(size))
    return permutation_at(key.repeat(len(positions)), np.full_like(positions, size), positions)


def permutation_at(keys: np.ndarray, sizes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return, for each i, item `positions[i]` of a permutation of `range(sizes[i])`.

    `keys[i]` seeds that permutation. The arguments and the result all have the shape `(n,)`.
    """
    if not (tiny := sizes <= _MAX_TABLE_SIZE).any():
        return _cycle_walk(keys, sizes, positions)
    values = np.empty(len(keys), np.uint32)
    if not tiny.all():
        values[~tiny] = _cycle_walk(keys[~tiny], sizes[~tiny], positions[~tiny])
    for size in np.unique(sizes[tiny]).tolist():
        has_size, table = sizes == size, _all_permutations(size)
        values[has_size] = table[keys[has_size] % len(table), positions[has_size]]
    return values


@cache
def _all_permutations(size: int) -> np.ndarray:
    return np.fromiter(chain.from_iterable(permutations(range(size))), np.uint8).reshape(-1, size)


def _cycle_walk(keys: np.ndarray, sizes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    sizes = sizes.astype(np.uint32)
    values = _feistel(keys, sizes, positions.astype(np.uint32))
    outside = np.flatnonzero(values >= sizes)
    while len(outside):
        values[outside] = _feistel(keys[outside], sizes[outside], values[outside])
        outside = outside[values[outside] >= sizes[outside]]
    return values


def augmentation_draws(keys: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return 64 random bits for the augmentation at each of `positions` in a pass, as int64."""
    return keyed_bits(0, keys + positions.astype(np.uint64)).view(np.int64)


def _feistel(keys: np.ndarray, sizes: np.ndarray, cells: np.ndarray) -> np.ndarray:
    width = np.sqrt(sizes).astype(np.uint32)
    height = (sizes + width - 1) // width
    row, column = np.divmod(cells, width)
    key, step = keys.astype(np.uint32), (keys >> 32).astype(np.uint32)
    for _ in range(_FEISTEL_ROUNDS):
        key += step
        # In place and in 32 bits, which numpy vectorises. The constants are MurmurHash3's.
        mixed = column * np.uint32(0x9E3779B9)
        mixed ^= key
        mixed *= np.uint32(0x85EBCA6B)
        mixed ^= mixed >> 15
        mixed *= np.uint32(0xC2B2AE35)
        mixed >>= 16
        mixed *= height
        mixed >>= 16
        mixed += row
        # Modulo `height`: an unsigned difference below zero wraps round to a huge number.
        row, column = column, np.minimum(mixed, mixed - height)
        height, width = width, height
    return row * width + column
