"""From rows and a loader's keywords to the batches of a pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, starmap
from typing import Any

import numpy as np

from fedpipe.data.batch.gather import Batch, Gatherer
from fedpipe.data.batch.options import GROUPING_OPTIONS, BatchOptions
from fedpipe.data.device import Device
from fedpipe.data.part_view import PartView
from fedpipe.data.sampling.buckets import group_texts
from fedpipe.data.sampling.shuffle import PassSampler
from fedpipe.data.text.bptt import BpttWindows, token_stream
from fedpipe.data.text.dialogues import DialogueBatcher
from fedpipe.data.text.sentences import SentenceBatcher
from fedpipe.store.ragged import Ragged

# Enough to spread numpy's overhead, and few enough for a quick first batch.
_BATCHES_AHEAD = 32


@dataclass(frozen=True)
class DataPass:
    """`size` batches. `read(start)` gives them from that one on, without making those before."""

    size: int
    read: Callable[[int], Iterator[Any]]

    def select(self, kept: range) -> "DataPass":
        return DataPass(len(kept), partial(_read_some, self, kept))


class Batcher:
    """Batches of one part of a data.h5, in the form that `options` ask for."""

    def __init__(self, view: PartView, options: BatchOptions, device: Device = "cpu") -> None:
        options.check(view.data)
        self._view, self._options = view, options
        augment = options.augment and view.name == "train"
        self._gather = Gatherer(
            view,
            device,
            normalize=options.normalize,
            augment=augment,
            ids=options.ids,
            resident=False if view.part.text else None,  # ids are padded on the host
        )
        kind = DialogueBatcher if view.part.turns else SentenceBatcher
        self._text = kind(view, self._gather, options) if view.part.text else None

    def __call__(self, rows: np.ndarray, draws: np.ndarray | None = None) -> Batch:
        """One batch of exactly these rows. Without `draws` it is not augmented."""
        if self._text is None:
            return self._gather(rows, draws)
        return self._text(self._text.units(rows))

    def plan(
        self,
        rows: np.ndarray | range,
        batch_size: int | None,
        key: np.ndarray | None = None,
        drop_last: bool = False,
    ) -> DataPass:
        """A pass over `rows`: shuffled by `key` and augmented, or without a key neither."""
        options = self._options
        if options.bptt:
            assert batch_size
            stream = token_stream(self._view.part.text[0], np.asarray(rows, np.int64))
            windows = BpttWindows(
                stream, batch_size, options.bptt, self._gather, options.batch_first
            )
            return DataPass(len(windows), partial(_read_numbered, windows, len(windows)))
        if self._text and options.non_default(*GROUPING_OPTIONS):
            units = self._text.units(np.asarray(rows, np.int64))
            batches = group_texts(self._text.sizes(units), batch_size, options, key)
            if drop_last:
                batches = batches.take(np.flatnonzero(batches.sizes == batch_size))
            listed = Ragged(units[batches.values], batches.offsets)
            return DataPass(len(listed), partial(self._read_listed, listed))
        assert batch_size
        order = PassSampler(batch_size, drop_last, rows, key)
        return DataPass(len(order), partial(self._read_ordered, order))

    def _read_listed(self, batches: Ragged, start: int) -> Iterator[Batch]:
        return self._read_text(iter(Ragged(batches.values, batches.offsets[start:])))

    def _read_ordered(self, order: PassSampler, start: int) -> Iterator[Batch]:
        if self._text:
            return self._read_text(self._text.units(rows) for rows, _ in order.batches(start))
        return starmap(self._gather, order.batches(start))

    def _read_text(self, batches: Iterator[np.ndarray]) -> Iterator[Batch]:
        assert self._text
        if isinstance(self._text, DialogueBatcher):
            yield from map(self._text, batches)
            return
        while some := list(islice(batches, _BATCHES_AHEAD)):
            yield from self._text.batches(Ragged.from_lists(some))

    def __reduce__(self) -> tuple[Any, ...]:
        # Its views of the map would be copied whole.
        return Batcher, (self._view, self._options, self._gather.device)


def _read_numbered(make: Callable[[int], Batch], size: int, start: int) -> Iterator[Batch]:
    return map(make, range(start, size))


def _read_some(whole: DataPass, kept: range, start: int) -> Iterator[Any]:
    return islice(whole.read(kept.start + start), len(kept) - start)
