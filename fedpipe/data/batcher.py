"""Turns row numbers and a loader's options into the batches of one pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, starmap
from typing import Any

import numpy as np

from fedpipe.data.batch.gather import Batch, Gatherer
from fedpipe.data.batch.options import GROUPING_OPTIONS, BatchOptions
from fedpipe.data.device import DeviceLike
from fedpipe.data.part_view import PartView
from fedpipe.data.sampling.buckets import group_texts
from fedpipe.data.sampling.shuffle import PassSampler
from fedpipe.data.text.bptt import BpttWindows, token_stream
from fedpipe.data.text.dialogues import DialogueBatcher
from fedpipe.data.text.sentences import SentenceBatcher
from fedpipe.store.ragged import Ragged

# Sentence batches padded at once: enough to amortise numpy's overhead, and few enough for a quick
# first batch.
_BATCHES_PADDED_AT_ONCE = 32


@dataclass(frozen=True)
class DataPass:
    """One pass over some rows, as `size` batches that are made on demand.

    `read(start)` yields the batches from index `start` on, without making the earlier batches.
    """

    size: int
    read: Callable[[int], Iterator[Any]]


class Batcher:
    """Makes batches from one part of data.h5, in the format that `options` ask for.

    `Federation` lists the shapes and dtypes of the batches.
    """

    def __init__(self, view: PartView, options: BatchOptions, device: DeviceLike = "cpu") -> None:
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
        text_batcher = DialogueBatcher if view.part.turns else SentenceBatcher
        self._text = text_batcher(view, self._gather, options) if view.part.text else None

    def __call__(self, rows: np.ndarray, draws: np.ndarray | None = None) -> Batch:
        """Return one batch of exactly `rows`, shape `(batch,)`, augmented only if given `draws`."""
        if self._text is None:
            return self._gather(rows, draws)
        return self._text(self._text.examples(rows))

    def plan(
        self,
        rows: np.ndarray | range,
        batch_size: int | None,
        key: np.ndarray | None = None,
        drop_last: bool = False,
    ) -> DataPass:
        """Return a pass over `rows`, which is shuffled and augmented only if a `key` is given.

        `key` is a uint64 array `(1,)` that seeds both. BPTT windows always come in order.
        """
        options = self._options
        if options.bptt:
            assert batch_size
            stream = token_stream(self._view.part.text[0], np.asarray(rows, np.int64))
            windows = BpttWindows(
                stream, batch_size, options.bptt, self._gather, options.batch_first
            )
            return DataPass(len(windows), windows.batches)
        if self._text and options.non_default(*GROUPING_OPTIONS):
            examples = self._text.examples(np.asarray(rows, np.int64))
            batches = group_texts(self._text.sizes(examples), batch_size, options, key)
            if drop_last:
                batches = batches.take(np.flatnonzero(batches.sizes == batch_size))
            grouped = Ragged(examples[batches.values], batches.offsets)
            return DataPass(len(grouped), partial(self._read_grouped, grouped))
        assert batch_size
        sampler = PassSampler(batch_size, drop_last, rows, key)
        return DataPass(len(sampler), partial(self._read_sampled, sampler))

    def _read_grouped(self, batches: Ragged, start: int) -> Iterator[Batch]:
        return self._read_text(iter(Ragged(batches.values, batches.offsets[start:])))

    def _read_sampled(self, sampler: PassSampler, start: int) -> Iterator[Batch]:
        if self._text:
            return self._read_text(self._text.examples(rows) for rows, _ in sampler.batches(start))
        return starmap(self._gather, sampler.batches(start))

    def _read_text(self, batches: Iterator[np.ndarray]) -> Iterator[Batch]:
        assert self._text
        if isinstance(self._text, DialogueBatcher):
            yield from map(self._text, batches)
            return
        while chunk := list(islice(batches, _BATCHES_PADDED_AT_ONCE)):
            yield from self._text.batches(Ragged.from_lists(chunk))

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling the attributes would copy the memory-mapped arrays whole.
        return Batcher, (self._view, self._options, self._gather.device)
