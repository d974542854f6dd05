"""Groups texts into batches, by length buckets and token budgets."""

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
    """The sizes of the texts that are to be grouped into batches."""

    lengths: np.ndarray  # (texts,): the length that `longest_first` sorts by
    sort_key: np.ndarray  # (texts,): what `bucket` sorts by
    extents: np.ndarray  # (padded axes, texts): each text's size along each axis that is padded
    # Reduces extents to one padded text's tokens: a sum over fields, or turns times words.
    tokens: Callable[..., np.ndarray]


def interleave_bits(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a sort key for pairs of lengths, so that neighbours are alike in both lengths."""
    key = np.zeros(len(first), np.int64)
    for bit in range(int(max(first.max(initial=0), second.max(initial=0))).bit_length()):
        key |= ((first >> bit & 1) << 1 | second >> bit & 1) << 2 * bit
    return key


def group_texts(
    sizes: TextSizes, max_rows: int | None, options: BatchOptions, key: np.ndarray | None
) -> Ragged:
    """Return, for each batch of a pass, the indices of its texts in `sizes`.

    The pass is shuffled by `key`, or not at all if `key` is None.
    """
    count = len(sizes.sort_key)
    # Bucketing orders a whole pass at once, so numpy's quicker shuffle can be used.
    rng = seeded_rng(key.item(), "buckets") if options.bucket and key is not None else None
    if rng:
        order = rng.permutation(count)
        pools = _pool_ids(sizes, order, max_rows, options.max_tokens)
        order = order[_stable_argsort(pools, sizes.sort_key[order])]
    elif options.bucket:
        order = _stable_argsort(sizes.sort_key)
    else:
        order = np.arange(count) if key is None else permutation(key, count)
    batches = Ragged(order, _batch_offsets(sizes, order, max_rows, options.max_tokens))
    if options.longest_first:
        # As in torchtext, ties stay in order, or are reversed along with a sorted batch.
        direction = slice(None, None, -1 if options.bucket else 1)
        lengths = sizes.lengths[order[direction]]
        within = _stable_argsort(batches.owners[direction], lengths.max(initial=0) - lengths)
        batches = Ragged(order[direction][within], batches.offsets)
    return batches.take(rng.permutation(len(batches))) if rng else batches


def _stable_argsort(*keys: np.ndarray) -> np.ndarray:
    """Return the indices that sort by the first of `keys`, with ties broken by the next."""
    # numpy sorts integers of up to 16 bits by radix, many times faster.
    return np.lexsort([key.astype(np.min_scalar_type(key.max(initial=0))) for key in keys[::-1]])


def _pool_ids(
    sizes: TextSizes, order: np.ndarray, max_rows: int | None, max_tokens: int | None
) -> np.ndarray:
    """Return the pool of each text in `order`. A pool is about 100 batches, sorted together."""
    if max_tokens is None:
        assert max_rows
        return np.arange(len(order)) // (_POOL_BATCHES * max_rows)
    tokens = sizes.tokens(sizes.extents, axis=0)[order]
    costs = np.maximum(tokens, max_tokens // max_rows if max_rows else 0)
    return (costs.cumsum() - costs) // (_POOL_BATCHES * max_tokens)


def _batch_offsets(
    sizes: TextSizes, order: np.ndarray, max_rows: int | None, max_tokens: int | None
) -> np.ndarray:
    """Return the offsets that cut `order` into batches, each as full as the limits allow."""
    count = len(order)
    if max_tokens is None:
        return np.append(np.arange(0, count, max_rows), count)
    extents = sizes.extents[:, order]
    # An upper bound on a batch's size: every text is padded to at least its first text's length.
    max_texts = np.minimum(max_tokens // sizes.tokens(extents, axis=0), max_rows or count)
    offsets = [0]
    while (start := offsets[-1]) < count:
        padded = np.maximum.accumulate(extents[:, start : start + max_texts[start]], axis=1)
        costs = sizes.tokens(padded, axis=0) * np.arange(1, padded.shape[1] + 1)
        offsets.append(start + max(1, int(costs.searchsorted(max_tokens, "right"))))
    return np.array(offsets)
