"""Cuts a language model's token streams into rows of one window, which train like other rows."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fedpipe.data.batch.gather import Batch, Gatherer, Indices
from fedpipe.data.device import DeviceLike, to_device
from fedpipe.data.federation import Federation
from fedpipe.data.part_view import PartView
from fedpipe.store.data import Part
from fedpipe.store.ragged import Ragged
from fedpipe.text.vocab import END, START

DEFAULT_BPTT = 35


class WindowedFederation(Federation):
    """`fed`, with each client's token stream, and those of val and test, cut into windows.

    A row is a window of `length` target tokens, preceded by the previous token of its stream, or by
    `</s>` at the start of the stream. Every token is therefore a target exactly once.
    """

    def __init__(self, fed: Federation, length: int) -> None:
        text = {name: part.text[0] for name, part in fed.data.parts.items()}
        cut = partial(_cut_windows, length=length, end_id=fed.data.vocabulary().itos.index(END))
        train, offsets = cut(text["train"], fed.split.train)
        val, _ = cut(text[fed.split.val_part], Ragged.from_lists([fed.split.val]))
        test, _ = cut(fed.test.view.part.text[0], Ragged.from_lists([fed.test.rows]))

        # Test windows span the rows of several clients, so no client has test windows of its own.
        split = copy(fed.split)
        split.attributes["val/indices@part"] = "val"
        split.arrays = {
            "train/indices": np.arange(len(train)),
            "train/offsets": offsets,
            "val/indices": np.arange(len(val)),
            "test/indices": np.arange(0),
            "test/offsets": 0 * offsets,
        }
        data = copy(fed.data)
        data.parts = {"train": train, "val": val, "test": test}
        # Every batch is padded to a whole window, so a step's shape does not depend on its rows.
        data.framing = replace(data.framing, fixed_length=length + 1)
        super().__init__(split, data)
        self._length = length

    def gatherer(self, part: str, device: DeviceLike = "cpu", **options: Any) -> Gatherer:
        return _NextTokenGatherer(self._view(part), device, self._length, **options)


class _NextTokenGatherer(Gatherer):
    """Gathers batches `((words, lengths), targets)`, always padded to a whole window.

    For rows `(..., batch)`, `targets` is int64 `(..., length, batch)`, with 0 where there is no
    target. `words` is int64 ids of the same shape, or float32 vectors on a further axis. `lengths`
    is int64 `(..., batch)`.
    """

    def __init__(self, view: PartView, device: DeviceLike, length: int, **options: Any) -> None:
        super().__init__(view, device, **options)
        self._length = length
        # `<s>` always follows `</s>`, so predicting `<s>` would only flatter the perplexity.
        has_start = view.data.framing.marks == "both"
        self._start = view.data.vocabulary().itos.index(START) if has_start else 0

    def __call__(
        self, rows: Indices, draws: Indices | None = None, lengths: Sequence[int] | None = None
    ) -> Batch:
        rows = self._move_indices(rows)
        padded, counts = self._padded_ids(self._part.text[0], rows * (rows > 0), self._length + 1)
        ids = to_device(padded, self.device)
        targets = ids[..., 1:, :]
        words = self.words(ids[..., :-1, :] * (targets > 0))
        return (words, counts - 1), targets * (targets != self._start)


def _cut_windows(
    text: Ragged, client_rows: Ragged, length: int, end_id: int
) -> tuple[Part, np.ndarray]:
    """Join each client's rows in source order, and cut the resulting streams into windows.

    Return a part with a row for each window, and the offsets `(clients + 1,)` of each client's
    windows.
    """
    rows = text.take(client_rows.values[np.lexsort((client_rows.values, client_rows.owners))])
    streams = Ragged(rows.values, rows.offsets[client_rows.offsets])
    offsets = np.append(0, (-(-streams.sizes // length)).cumsum())
    clients = np.arange(len(streams)).repeat(np.diff(offsets))
    window_index = np.arange(len(clients)) - offsets[clients]
    starts = streams.offsets[clients] + window_index * length
    previous_token = np.where(window_index > 0, streams.values[starts - 1], end_id)
    tokens = Ragged.from_sizes(
        np.insert(streams.values, starts, previous_token),
        np.diff(starts, append=len(streams.values)) + 1,
    )
    return Part(np.empty(0, np.int64), text=(tokens,)), offsets
