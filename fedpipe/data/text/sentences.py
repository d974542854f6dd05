"""SentenceBatcher and pairs: their lengths, and their batches in every form."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from fedpipe.data.batch.gather import Batch, Gatherer, zip_fields
from fedpipe.data.batch.options import BatchOptions
from fedpipe.data.batch.padding import pad_batches
from fedpipe.data.device import to_device
from fedpipe.data.part_view import PartView
from fedpipe.data.sampling.buckets import TextSizes, interleave_bits
from fedpipe.data.text.characters import CharacterEncoder
from fedpipe.store.ragged import Ragged
from fedpipe.text.vocab import MARKS


class SentenceBatcher:
    """A batch is made of rows as they are, so a unit is a row number."""

    def __init__(self, view: PartView, gather: Gatherer, options: BatchOptions) -> None:
        self._part, self._framing = view.part, view.data.framing
        self._gather, self._options = gather, options
        self._spell = (
            CharacterEncoder(view.data, options.word_marks) if options.characters else None
        )

    def units(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def sizes(self, rows: np.ndarray) -> TextSizes:
        lengths = np.array(self._gather.text_lengths(rows))
        # torchtext's order is by the words alone.
        words = lengths - len(MARKS[self._framing.marks])
        key = words[0] if len(words) == 1 else interleave_bits(*words)
        return TextSizes(
            lengths[0], key, np.maximum(lengths, self._framing.fixed_length or 1), np.sum
        )

    def __call__(self, rows: np.ndarray) -> Batch:
        return next(self.batches(Ragged.from_sizes(rows, [len(rows)])))

    def batches(self, rows: Ragged) -> Iterator[Batch]:
        """Ids are padded for all at once. Vectors, which are far larger, come batch by batch."""
        fields = [self._field(k, rows) for k in range(len(self._part.text))]
        for batch in rows:
            yield zip_fields(list(map(next, fields))), self._gather.labels(batch)

    def _field(self, field: int, rows: Ragged) -> Iterator[tuple[Any, ...]]:
        text, options, device = self._part.text[field], self._options, self._gather.device
        pad = partial(
            pad_batches,
            counts=rows.sizes,
            width=self._framing.fixed_length,
            pad_first=options.pad_first,
        )
        texts = text.take(rows.values)
        lengths = list(Ragged(texts.sizes, rows.offsets))
        if self._spell:
            spellings = Ragged(self._part.spellings[field], text.offsets).take(rows.values)
            words = pad(spellings, time_first=False)
        for number, ids in enumerate(pad(texts, time_first=not options.batch_first)):
            batch = self._gather.words(ids, field), to_device(lengths[number], device)
            if self._spell is None:
                yield batch
            else:
                spelled = self._spell(words[number], (ids if options.batch_first else ids.T) > 0)
                yield *batch, *(to_device(array, device) for array in spelled)
