"""Cuts a language model's token streams into rows of one window, which train like other rows."""

from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fedpipe.data.batch.gather import Gatherer
from fedpipe.data.batch.next_token import NextTokenGatherer
from fedpipe.data.device import DeviceLike
from fedpipe.data.federation import Federation
from fedpipe.store.data import DataFile, Part
from fedpipe.store.ragged import Ragged
from fedpipe.text.vocab import END, START


class WindowedFederation(Federation):
    """`fed`, with each client's token stream, and those of val and test, cut into windows.

    A row is a window of `length` target tokens, preceded by the previous token of its stream, or by
    `</s>` at the start of the stream. Every token is therefore a target exactly once.
    """

    def __init__(self, fed: Federation, length: int) -> None:
        text = {name: part.text[0] for name, part in fed.data.parts.items()}
        self._start_id, end_id = _marks(fed.data)
        cut = partial(_cut_windows, length=length, end_id=end_id)
        # The server's rows are a last stream of the train part.
        clients, server = fed.split.train, fed.split.server
        streams = Ragged.from_sizes(
            np.append(clients.values, server), [*clients.sizes, len(server)]
        )
        train, offsets = cut(text["train"], streams)
        offsets, end = offsets[:-1], offsets[-2]
        val, _ = cut(text[fed.split.val_part], Ragged.from_lists([fed.split.val]))
        test, _ = cut(fed.test.view.part.text[0], Ragged.from_lists([fed.test.rows]))

        # Test windows span the rows of several clients, so no client has test windows of its own.
        split = copy(fed.split)
        split.attributes["val/indices@part"] = "val"
        split.arrays = {
            "train/indices": np.arange(end),
            "server/indices": np.arange(end, len(train)),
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

    def gatherer(self, part: str, device: DeviceLike = "cpu", **options: Any) -> Gatherer:
        return NextTokenGatherer(self._view(part), device, start_id=self._start_id, **options)


def _marks(data: DataFile) -> tuple[int | None, int]:
    """Return the ids of `<s>`, if lines start with it, and of `</s>`."""
    if tokenizer := data.tokenizer:
        assert tokenizer.end_id is not None
        return tokenizer.start_id, tokenizer.end_id
    words = data.vocabulary().itos
    return words.index(START) if data.framing.marks == "both" else None, words.index(END)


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
