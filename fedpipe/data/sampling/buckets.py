"""Which texts share a batch: length buckets and token budgets."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedpipe.data.batch.options import BatchOptions
from fedpipe.data.sampling.shuffle import permutation
from fedpipe.randomness import seeded_rng
from fedpipe.store.ragged import Ragged

_POOL_BATCHES = 100


@dataclass(frozen=True)
class TextSizes:
    """How long some texts are. The arrays have a column for each text."""

    lengths: np.ndarray  # what `longest_first` goes by
    sort_key: np.ndarray
    extents: np.ndarray  # the room that it takes, with a row for each padded axis
    # From the extents to the tokens of one padded text: fields add up, and turns multiply.
    tokens: Callable[..., np.ndarray]


def interleave_bits(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Their bits in turn, so that pairs near each other in this order are alike in both."""
    key = np.zeros(len(first), np.int64)
    for bit in range(int(max(first.max(initial=0), second.max(initial=0))).bit_length()):
        key |= ((first >> bit & 1) << 1 | second >> bit & 1) << 2 * bit
    return key


def group_texts(
    sizes: TextSizes, rows: int | None, options: BatchOptions, key: np.ndarray | None
) -> Ragged:
    """The texts of each batch of a pass. It is shuffled by `key`, or without one not at all."""
    count = len(sizes.sort_key)
    # Buckets are dealt a whole pass at a time, so they can use numpy's quicker shuffle.
    dealer = seeded_rng(key.item(), "buckets") if options.bucket and key is not None else None
    if dealer:
        order = dealer.permutation(count)
        pools = _pools(sizes, order, rows, options.max_tokens)
        order = order[_stable_order(pools, sizes.sort_key[order])]
    elif options.bucket:
        order = _stable_order(sizes.sort_key)
    else:
        order = np.arange(count) if key is None else permutation(key, count)
    batches = Ragged(order, _bounds(sizes, order, rows, options.max_tokens))
    if options.longest_first:
        # As in torchtext, ties stay in order, or are reversed along with a sorted batch.
        turn = slice(None, None, -1 if options.bucket else 1)
        lengths = sizes.lengths[order[turn]]
        within = _stable_order(batches.owners[turn], lengths.max(initial=0) - lengths)
        batches = Ragged(order[turn][within], batches.offsets)
    return batches.take(dealer.permutation(len(batches))) if dealer else batches


def _stable_order(*keys: np.ndarray) -> np.ndarray:
    """The order by the first of `keys`, with ties going by the next."""
    # numpy sorts integers of up to 16 bits by radix, many times faster.
    return np.lexsort([key.astype(np.min_scalar_type(key.max(initial=0))) for key in keys[::-1]])


def _pools(sizes: TextSizes, order: np.ndarray, rows: int | None, budget: int | None) -> np.ndarray:
    if budget is None:
        assert rows
        return np.arange(len(order)) // (_POOL_BATCHES * rows)
    tokens = sizes.tokens(sizes.extents, axis=0)[order]
    shares = np.maximum(tokens, budget // rows if rows else 0)
    return (shares.cumsum() - shares) // (_POOL_BATCHES * budget)


def _bounds(
    sizes: TextSizes, order: np.ndarray, rows: int | None, budget: int | None
) -> np.ndarray:
    """Where `order` is cut, so that each batch is as full as the limits allow."""
    count = len(order)
    if budget is None:
        return np.append(np.arange(0, count, rows), count)
    extents = sizes.extents[:, order]
    # No batch holds more texts than it would if all were as short as its first.
    most = np.minimum(budget // sizes.tokens(extents, axis=0), rows or count)
    bounds = [0]
    while (start := bounds[-1]) < count:
        padded = np.maximum.accumulate(extents[:, start : start + most[start]], axis=1)
        costs = sizes.tokens(padded, axis=0) * np.arange(1, padded.shape[1] + 1)
        bounds.append(start + max(1, int(costs.searchsorted(budget, "right"))))
    return np.array(bounds)
