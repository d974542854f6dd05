"""Grouping and counting on flat arrays, with no loop over clients and no client-by-label table."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.errors import FedpipeError
from fedpipe.store.ragged import Ragged

_BLOCK = 1 << 16


def encode(values: ArrayLike, what: str = "labels") -> np.ndarray:
    """Each value's rank among the distinct values, so that 0..K−1 all occur."""
    array = np.asarray(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 or len(array) == 0:
        raise FedpipeError(f"{what} must be a list with one value a row, not shape {array.shape}.")
    if array.dtype.kind in "iu" and array.min() >= 0 and array.max() <= len(array):
        array = array.astype(np.int64, copy=False)
        occurs = np.bincount(array) > 0
        return array if occurs.all() else (np.cumsum(occurs) - 1)[array]
    if (missing := array != array).any():
        raise FedpipeError(f"{what} hold NaN, first in row {missing.argmax()}. Drop such rows.")
    try:
        return np.unique(array, return_inverse=True)[1]
    except TypeError:
        raise FedpipeError(f"{what} must be all numbers or all text, with none missing.") from None


def narrow(codes: np.ndarray) -> np.ndarray:
    """The same numbers in the fewest bytes, so that reading them at random stays in the cache."""
    return codes.astype(np.min_scalar_type(codes.max(initial=0)))


def order_by(keys: np.ndarray, rng: np.random.RandomState | None = None) -> np.ndarray:
    """`argsort` for keys in 0..2³¹: stable, or with equal keys shuffled by `rng`.

    The key, random bits and the position are packed into one number. Then there are no ties, so
    every sorting algorithm that numpy may choose for the CPU gives the same order; and unlike
    shuffling, the sort reads memory in sequence.
    """
    below_key, position_bits = 63 - int(keys.max(initial=0)).bit_length(), len(keys).bit_length()
    packed = np.left_shift(keys, below_key, dtype=np.int64)
    for block in range(0, len(keys), _BLOCK):
        piece = packed[block : block + _BLOCK]
        piece |= np.arange(block, block + len(piece))
        if rng is not None:
            lots = rng.randint(1 << (below_key - position_bits), size=len(piece), dtype=np.int64)
            piece |= lots << position_bits
    packed.sort()
    packed &= (1 << position_bits) - 1
    return packed


def group_rows(keys: np.ndarray, count: int, rng: np.random.RandomState | None = None) -> Ragged:
    """The positions of each key in 0..count−1: ascending, or shuffled by `rng`."""
    return Ragged.from_sizes(order_by(keys, rng), np.bincount(keys, minlength=count))


def places(sizes: np.ndarray) -> np.ndarray:
    """0, 1, 2, ... within each of the consecutive runs of these sizes."""
    counted = np.arange(sizes.sum())
    counted -= np.repeat(np.cumsum(sizes) - sizes, sizes)
    return counted


def even_sizes(total: int, count: int) -> np.ndarray:
    """`count` sizes that differ by at most one, the larger first."""
    return total // count + (np.arange(count) < total % count)


class Cells(NamedTuple):
    """The entries of the owner-by-label table that are not zero, by owner and then by label."""

    owner: np.ndarray
    label: np.ndarray
    rows: np.ndarray


def cells(owners: np.ndarray, labels: np.ndarray) -> Cells:
    bits = int(labels.max()).bit_length()
    keys = owners << bits
    keys |= labels
    keys.sort()
    edges = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))
    keys = keys[edges[:-1]]
    return Cells(keys >> bits, keys & ((1 << bits) - 1), np.diff(edges))


def commonest_labels(owners: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """The label that each of `count` owners has most of; the lowest, where several tie."""
    table = cells(owners, labels)
    best = np.zeros(count, np.int64)
    np.maximum.at(best, table.owner, table.rows << 32 | (0xFFFFFFFF - table.label))
    return np.where(best > 0, 0xFFFFFFFF - (best & 0xFFFFFFFF), 0)
