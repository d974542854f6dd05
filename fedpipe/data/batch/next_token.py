"""Gathers a language model's batches, in which each token's target is the next token."""

from collections.abc import Sequence
from typing import Any

import torch

from fedpipe.data.batch.gather import Batch, Gatherer, Indices
from fedpipe.data.device import DeviceLike, to_device
from fedpipe.data.part_view import PartView


class NextTokenGatherer(Gatherer):
    """Gathers batches `((words, lengths), targets)`, one token shorter than their padded rows.

    For rows `(..., batch)`, `targets` is int64 `(..., length, batch)`, with `no_target` where there
    is none. `words` is int64 ids of the same shape, or float32 vectors on a further axis. `lengths`
    is int64 `(..., batch)`.

    A stored token of −1 − id stands for an id that is read, but never a target.
    """

    def __init__(
        self, view: PartView, device: DeviceLike, start_id: int | None = None, **options: Any
    ) -> None:
        super().__init__(view, device, **options)
        # `<s>` always follows `</s>`, so predicting `<s>` would only flatter the perplexity.
        self._start_id = self.no_target if start_id is None else start_id

    def __call__(
        self, rows: Indices, draws: Indices | None = None, lengths: Sequence[int] | None = None
    ) -> Batch:
        [length] = lengths or self.padded_lengths(rows)
        rows = self._move_indices(rows)
        padded, counts = self._padded_ids(self._part.text[0], rows * (rows > 0), max(length, 2))
        ids = to_device(padded, self.device)
        words, targets = ids[..., :-1, :], ids[..., 1:, :]
        inside = torch.arange(1, ids.shape[-2], device=self.device)[:, None] < counts.unsqueeze(-2)
        words = words.maximum(-1 - words).where(inside, self.padding_id)
        counted = inside & (targets >= 0) & (targets != self._start_id)
        return (self.words(words), counts - 1), targets.where(counted, self.no_target)
