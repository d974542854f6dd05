"""A language model's streams as rows of one window each, which train like any other rows."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fedpipe.data.batch.gather import Batch, Gatherer, Indices
from fedpipe.data.device import Device, to_device
from fedpipe.data.federation import Federation
from fedpipe.data.part_view import PartView
from fedpipe.store.data import Part
from fedpipe.store.ragged import Ragged
from fedpipe.text.vocab import END, START

DEFAULT_BPTT = 35


class WindowedFederation(Federation):
    """`fed`, with a row for each `length` tokens of a client's stream, of val's and of test's.

    A row starts one token early, and a stream with `</s>`, so every token is a target once.
    """

    def __init__(self, fed: Federation, length: int) -> None:
        text = {name: part.text[0] for name, part in fed.data.parts.items()}
        cut = partial(_windows, length=length, end=fed.data.vocabulary().itos.index(END))
        train, offsets = cut(text["train"], fed.split.train)
        val, _ = cut(text[fed.split.val_part], Ragged.from_lists([fed.split.val]))
        test, _ = cut(fed.test.view.part.text[0], Ragged.from_lists([fed.test.rows]))

        # The windows of the test stream cross clients, so none has a share of them.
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

    def gatherer(self, part: str, device: Device = "cpu", **options: Any) -> Gatherer:
        return _NextTokens(self._view(part), device, self._length, **options)


class _NextTokens(Gatherer):
    """Batches `((words, lengths), targets)`, always a whole window long. 0 is no target."""

    def __init__(self, view: PartView, device: Device, length: int, **options: Any) -> None:
        super().__init__(view, device, **options)
        self._length = length
        # `<s>` always follows `</s>`, so predicting it would only flatter the perplexity.
        has_start = view.data.framing.marks == "both"
        self._start = view.data.vocabulary().itos.index(START) if has_start else 0

    def __call__(
        self, rows: Indices, draws: Indices | None = None, lengths: Sequence[int] | None = None
    ) -> Batch:
        rows = self._place(rows)
        padded, counts = self._ids(self._part.text[0], rows * (rows > 0), self._length + 1)
        ids = to_device(padded, self.device)
        targets = ids[..., 1:, :]
        words = self.words(ids[..., :-1, :] * (targets > 0))
        return (words, counts - 1), targets * (targets != self._start)


def _windows(text: Ragged, owned: Ragged, length: int, end: int) -> tuple[Part, np.ndarray]:
    """The windows of each owner's rows in source order, and where each owner's windows start."""
    rows = text.take(owned.values[np.lexsort((owned.values, owned.owners))])
    streams = Ragged(rows.values, rows.offsets[owned.offsets])
    offsets = np.append(0, (-(-streams.sizes // length)).cumsum())
    owners = np.arange(len(streams)).repeat(np.diff(offsets))
    places = np.arange(len(owners)) - offsets[owners]
    starts = streams.offsets[owners] + places * length
    before = np.where(places > 0, streams.values[starts - 1], end)
    tokens = Ragged.from_sizes(
        np.insert(streams.values, starts, before), np.diff(starts, append=len(streams.values)) + 1
    )
    return Part(np.empty(0, np.int64), text=(tokens,)), offsets
