"""Grouping and counting on flat arrays, with no loop over clients and no client-by-label table."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.errors import FedpipeError
from fedpipe.store.ragged import Ragged

_BLOCK_SIZE = 1 << 16


def to_codes(values: ArrayLike, what: str = "labels") -> np.ndarray:
    """Return the values as integer codes of shape `(rows,)`, in which all of 0..K−1 occur.

    A value's code is its rank among the K distinct values. `what` names the values in errors.
    """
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


def downcast(codes: np.ndarray) -> np.ndarray:
    """Return `codes` in the smallest integer dtype, so that random reads stay in the CPU cache."""
    return codes.astype(np.min_scalar_type(codes.max(initial=0)))


def order_by(keys: np.ndarray, rng: np.random.RandomState | None = None) -> np.ndarray:
    """Return the `argsort` of keys in 0..2³¹: stable, or with equal keys shuffled by `rng`.

    The key, random bits and the position are packed into one number. Then there are no ties, so
    every sorting algorithm that numpy may choose for the CPU gives the same order; and unlike
    shuffling, the sort reads memory in sequence.
    """
    bits_below_key = 63 - int(keys.max(initial=0)).bit_length()
    position_bits = len(keys).bit_length()
    packed = np.left_shift(keys, bits_below_key, dtype=np.int64)
    for start in range(0, len(keys), _BLOCK_SIZE):
        block = packed[start : start + _BLOCK_SIZE]
        block |= np.arange(start, start + len(block))
        if rng is not None:
            random_bits = rng.randint(
                1 << (bits_below_key - position_bits), size=len(block), dtype=np.int64
            )
            block |= random_bits << position_bits
    packed.sort()
    packed &= (1 << position_bits) - 1
    return packed


def group_rows(keys: np.ndarray, count: int, rng: np.random.RandomState | None = None) -> Ragged:
    """Return a list for each key, with the positions in `keys` at which that key occurs.

    There are at least `count` lists. Each list is ascending, or is shuffled by `rng`.
    """
    return Ragged.from_sizes(order_by(keys, rng), np.bincount(keys, minlength=count))


def positions_in_groups(sizes: np.ndarray) -> np.ndarray:
    """Return each item's position in its group: the sizes `[2, 3]` give `[0, 1, 0, 1, 2]`."""
    positions = np.arange(sizes.sum())
    positions -= np.repeat(np.cumsum(sizes) - sizes, sizes)
    return positions


def even_sizes(total: int, count: int) -> np.ndarray:
    """Return `count` sizes that add up to `total` and differ by at most one, the larger first."""
    return total // count + (np.arange(count) < total % count)


class LabelCounts(NamedTuple):
    """A sparse `(clients, labels)` table of row counts, sorted by client and then by label.

    Each array has shape `(nonzero entries,)`. `owner` is the client, or the user, of an entry.
    """

    owner: np.ndarray
    label: np.ndarray
    rows: np.ndarray


def count_labels(owners: np.ndarray, labels: np.ndarray) -> LabelCounts:
    """Count the rows of each owner and label. `owners` and `labels` have shape `(rows,)`."""
    bits = int(labels.max()).bit_length()
    keys = owners << bits
    keys |= labels
    if keys.max() < len(keys) // 4:  # a small table is filled faster than the rows are sorted
        table = np.bincount(keys)
        rows = table[keys := np.flatnonzero(table).astype(keys.dtype)]
    else:
        keys.sort()
        edges = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))
        keys, rows = keys[edges[:-1]], np.diff(edges)
    return LabelCounts(keys >> bits, keys & ((1 << bits) - 1), rows)


def most_common_labels(owners: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Return each owner's most common label, shape `(count,)`. The lowest label wins a tie."""
    table = count_labels(owners, labels)
    best = np.zeros(count, np.int64)
    np.maximum.at(best, table.owner, table.rows << 32 | (0xFFFFFFFF - table.label))
    return np.where(best > 0, 0xFFFFFFFF - (best & 0xFFFFFFFF), 0)
