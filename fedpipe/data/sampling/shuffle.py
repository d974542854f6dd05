"""Shuffles that are read at any position, so that ten batches of a large client cost ten batches.

A permutation is a Feistel network on a grid just large enough for the rows. A result past the last
row goes through the network again (cycle walking: Black and Rogaway, 2002).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain, permutations

import numpy as np

from fedpipe.randomness import keyed_bits

_FEISTEL_ROUNDS = 6
# Rows shuffled at a time: few for a quick first batch, then enough to spread numpy's overhead.
_FIRST_ROWS, _LATER_ROWS = 1024, 16_384
# On a grid this small the network cannot reach every order, so they are looked up.
_TINY = 8


@dataclass(eq=False)
class PassSampler:
    """A pass over `indices` in the permutation `key`, or without one as they are.

    It is also a DataLoader's batch sampler, which begins at the batch `start`.
    """

    batch_size: int
    drop_last: bool
    indices: np.ndarray | range  # a range only without a key
    key: np.ndarray | None = None
    start: int = 0

    def __len__(self) -> int:
        whole, rest = divmod(len(self.indices), self.batch_size)
        return whole + (rest > 0 and not self.drop_last)

    def batches(self, start: int) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """Each batch's indices and draws, from the batch `start` on."""
        size, step = len(self.indices), self.batch_size
        first, served = start * step, min(size, len(self) * step)
        rows = _FIRST_ROWS
        while first < served:
            own = slice(first, min(first + max(1, rows // step) * step, served))
            if self.key is None:
                indices, draws = np.asarray(self.indices[own]), None
            else:
                indices = np.take(self.indices, permutation(self.key, size, own))
                draws = augmentation_draws(self.key, np.arange(own.start, own.stop))
            for at in range(0, len(indices), step):
                yield indices[at : at + step], None if draws is None else draws[at : at + step]
            first, rows = own.stop, _LATER_ROWS

    def __iter__(self) -> Iterator[list[int]]:
        return (indices.tolist() for indices, _ in self.batches(self.start))


def permutation(key: np.ndarray, size: int, part: slice = slice(None)) -> np.ndarray:
    """The permutation `key` of range(size), or a `part` of it."""
    positions = np.arange(*part.indices(size))
    return permutation_at(key.repeat(len(positions)), np.full_like(positions, size), positions)


def permutation_at(keys: np.ndarray, sizes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """For each element: what the permutation `key` of range(size) has at `position`."""
    if not (tiny := sizes <= _TINY).any():
        return _walked(keys, sizes, positions)
    found = np.empty(len(keys), np.uint32)
    if not tiny.all():
        found[~tiny] = _walked(keys[~tiny], sizes[~tiny], positions[~tiny])
    for size in np.unique(sizes[tiny]).tolist():
        own = sizes == size
        found[own] = _all_orders(size)[keys[own] % math.factorial(size), positions[own]]
    return found


@cache
def _all_orders(size: int) -> np.ndarray:
    return np.fromiter(chain.from_iterable(permutations(range(size))), np.uint8).reshape(-1, size)


def _walked(keys: np.ndarray, sizes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    sizes = sizes.astype(np.uint32)
    found = _feistel(keys, sizes, positions.astype(np.uint32))
    outside = np.flatnonzero(found >= sizes)
    while len(outside):
        found[outside] = _feistel(keys[outside], sizes[outside], found[outside])
        outside = outside[found[outside] >= sizes[outside]]
    return found


def augmentation_draws(keys: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The random bits of the augmentation at each position of a pass."""
    return keyed_bits(0, keys + positions.astype(np.uint64)).view(np.int64)


def _feistel(keys: np.ndarray, sizes: np.ndarray, cells: np.ndarray) -> np.ndarray:
    width = np.sqrt(sizes).astype(np.uint32)
    height = (sizes + width - 1) // width
    row, column = np.divmod(cells, width)
    key, step = keys.astype(np.uint32), (keys >> 32).astype(np.uint32)
    for _ in range(_FEISTEL_ROUNDS):
        key += step
        # In place and in 32 bits, which numpy vectorises. The constants are MurmurHash3's.
        moved = column * np.uint32(0x9E3779B9)
        moved ^= key
        moved *= np.uint32(0x85EBCA6B)
        moved ^= moved >> 15
        moved *= np.uint32(0xC2B2AE35)
        moved >>= 16
        moved *= height
        moved >>= 16
        moved += row
        # Modulo `height`: an unsigned difference below zero wraps round to a huge number.
        row, column = column, np.minimum(moved, moved - height)
        height, width = width, height
    return row * width + column
