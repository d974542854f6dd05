"""Batches in which a few very long texts would make nearly everything padding.

Such a batch goes through the model in pieces of similar lengths. The limits are far beyond ordinary
batches, which stay whole, as pieces would round differently.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedpipe.data.batch.gather import Batch, Gatherer
from fedpipe.data.device import to_device

# A batch is divided if its padded size is above this many tokens, and this many times its own.
_MAX_PADDED_TOKENS, _MAX_WASTE = 1 << 20, 16
# Texts up to this length share a piece. A longer one is padded to at most twice its length.
_SHORT = 64
# Beside a text that is longer than this, a stack is limited to so many padded tokens.
_VERY_LONG, _MAX_STACK_TOKENS = 4096, 1 << 21


class TextPieces(NamedTuple):
    """A batch's input. The outputs of its `inputs`, joined and indexed by `order`, are its own."""

    inputs: list[Any]
    order: Tensor


def may_divide(rows: int, padded_lengths: Sequence[int]) -> bool:
    """Return whether a batch of this shape is large enough for `divide` to matter."""
    return rows * sum(padded_lengths) > _MAX_PADDED_TOKENS


def divide(gather: Gatherer, rows: np.ndarray) -> list[np.ndarray]:
    """Return the positions in the batch `rows` of each of its pieces. Most batches are one."""
    if gather.lengths_vary:
        lengths = np.array(gather.text_lengths(rows))
        padded = len(rows) * lengths.max(1).sum()
        if padded > max(_MAX_PADDED_TOKENS, _MAX_WASTE * lengths.sum()):
            sizes = np.frexp(np.maximum(lengths.max(0), _SHORT) - 1)[1]
            return [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
    return [np.arange(len(rows))]


def gather_in_pieces(gather: Gatherer, rows: np.ndarray) -> Batch:
    """Return `gather(rows)`, with `TextPieces` as the input if the batch must be divided."""
    if len(pieces := divide(gather, rows)) == 1:
        return gather(rows)
    order = to_device(np.concatenate(pieces).argsort(), gather.device)
    inputs, targets = zip(*(gather(rows[piece]) for piece in pieces), strict=True)
    return TextPieces(list(inputs), order), torch.cat(targets)[order]


def largest_stack(lengths: list[np.ndarray], batch_size: int) -> int | None:
    """Return how many clients may share a stack, whose batches are padded alike and not divided.

    `lengths` has each field's lengths of all texts. None is no limit, and 0 forbids stacking.
    """
    longest = sum(int(of_field.max()) for of_field in lengths)
    if longest <= max(_VERY_LONG, _MAX_WASTE * sum(of_field.mean() for of_field in lengths)):
        return None
    padded = batch_size * longest
    return 0 if padded > _MAX_PADDED_TOKENS else _MAX_STACK_TOKENS // padded
