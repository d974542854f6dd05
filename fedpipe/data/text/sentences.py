"""Padded batches of sentences and of pairs of sentences."""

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
    """Makes batches `((words, lengths), y)`. For pairs, `words` and `lengths` are each a pair.

    `words` is int64 ids `(tokens, batch)` or float32 vectors `(tokens, batch, embed_dim)`, and
    `batch_first` swaps the first two axes. `lengths` and `y` are int64 `(batch,)`. With
    `characters`, the inputs also hold int64 character ids `(batch, tokens, characters)` and word
    lengths `(batch, tokens)`.
    """

    def __init__(self, view: PartView, gather: Gatherer, options: BatchOptions) -> None:
        self._part, self._framing = view.part, view.data.framing
        self._gather, self._options = gather, options
        self._encode_characters = (
            CharacterEncoder(view.data, options.word_marks) if options.characters else None
        )

    def examples(self, rows: np.ndarray) -> np.ndarray:
        """Return `rows` unchanged: unlike a dialogue, a sentence is always one example."""
        return rows

    def sizes(self, rows: np.ndarray) -> TextSizes:
        lengths = np.array(self._gather.text_lengths(rows))
        # torchtext sorts by the number of words, without `<s>` and `</s>`.
        words = lengths - len(MARKS[self._framing.marks])
        key = words[0] if len(words) == 1 else interleave_bits(*words)
        return TextSizes(
            lengths[0], key, np.maximum(lengths, self._framing.fixed_length or 1), np.sum
        )

    def __call__(self, rows: np.ndarray) -> Batch:
        return next(self.batches(Ragged.from_sizes(rows, [len(rows)])))

    def batches(self, rows: Ragged) -> Iterator[Batch]:
        """Yield a batch for each list in `rows`.

        The ids of all batches are padded at once. Word vectors are far larger, and are looked up
        batch by batch.
        """
        fields = [self._field_batches(k, rows) for k in range(len(self._part.text))]
        for batch in rows:
            yield zip_fields(list(map(next, fields))), self._gather.labels(batch)

    def _field_batches(self, field: int, rows: Ragged) -> Iterator[tuple[Any, ...]]:
        text, options, device = self._part.text[field], self._options, self._gather.device
        pad = partial(
            pad_batches,
            counts=rows.sizes,
            width=self._framing.fixed_length,
            pad_first=options.pad_first,
            padding_id=self._gather.padding_id,
        )
        texts = text.take(rows.values)
        lengths = list(Ragged(texts.sizes, rows.offsets))
        if self._encode_characters:
            spellings = Ragged(self._part.spellings[field], text.offsets).take(rows.values)
            words = pad(spellings, time_first=False)
        for number, ids in enumerate(pad(texts, time_first=not options.batch_first)):
            batch = self._gather.words(ids, field), to_device(lengths[number], device)
            if self._encode_characters is None:
                yield batch
            else:
                characters = self._encode_characters(
                    words[number], (ids if options.batch_first else ids.T) > 0
                )
                yield *batch, *(to_device(array, device) for array in characters)
