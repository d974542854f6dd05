"""Padded batches of dialogues, with the shape `(batch, turns, tokens)`."""

import numpy as np

from fedpipe.data.batch.gather import Batch, Gatherer
from fedpipe.data.batch.options import BatchOptions
from fedpipe.data.batch.padding import pad_sequences
from fedpipe.data.device import to_device
from fedpipe.data.part_view import PartView
from fedpipe.data.sampling.buckets import TextSizes
from fedpipe.errors import unknown_name
from fedpipe.partition.arrays import positions_in_groups
from fedpipe.store.ragged import Ragged


class DialogueBatcher:
    """Makes batches `((words, turns, lengths, speakers), targets)` of dialogues.

    - `words`: int64 ids `(batch, turns, tokens)`, or float32 vectors on a further axis
    - `turns`: int64 `(batch,)`, the number of turns of each example
    - `lengths`: int64 `(batch, turns)`, the number of tokens of each turn
    - `speakers`: int64 `(batch, turns)`, with -1 for padding
    - `targets`: bool `(batch, turns)`, true for the turns to predict

    A target is any turn of a target speaker but a dialogue's first. An example is a whole dialogue,
    or with `max_context` one target and the turns that lead up to the target.
    """

    def __init__(self, view: PartView, gather: Gatherer, options: BatchOptions) -> None:
        assert view.part.turns is not None
        self._speakers = view.part.turns.speakers
        self._turns = Ragged(view.part.text[0].values, view.part.turns.offsets)
        self._fixed_length = view.data.framing.fixed_length
        self._gather, self._options = gather, options
        self._is_target = _target_speaker_mask(view.data.speaker_names or [], options)

    def examples(self, rows: np.ndarray) -> np.ndarray:
        """Return the first turn and the turn count of each example in `rows`: `(examples, 2)`."""
        firsts = self._speakers.offsets[rows]
        counts = self._speakers.sizes_at(rows)
        if (context := self._options.max_context) is None:
            return np.column_stack([firsts, counts])
        turns, before = _expand_turns(firsts, counts)
        targets = (before > 0) & self._is_target[self._speakers.values[turns]]
        turns, before = turns[targets], np.minimum(before[targets], context)
        return np.column_stack([turns - before, before + 1])

    def sizes(self, examples: np.ndarray) -> TextSizes:
        firsts, counts = examples.T
        turns, _ = _expand_turns(firsts, counts)
        longest = np.maximum.reduceat(self._turns.sizes_at(turns), counts.cumsum() - counts)
        extents = np.array([counts, np.maximum(longest, self._fixed_length or 1)])
        return TextSizes(counts, counts << 32 | longest, extents, np.prod)

    def __call__(self, examples: np.ndarray) -> Batch:
        firsts, counts = np.ascontiguousarray(examples.T)
        steps = np.arange(counts.max())
        real = steps < counts[:, None]
        turns = (firsts[:, None] + steps) * real
        starts = self._turns.offsets[turns]
        lengths = self._turns.sizes_at(turns) * real
        width = self._fixed_length or lengths.max()
        ids = pad_sequences(
            self._turns.values,
            starts,
            lengths,
            width,
            self._options.pad_first,
            padding_id=self._gather.padding_id,
        )

        speakers = np.where(real, self._speakers.values[turns], -1)
        if self._options.max_context is None:
            targets = real & (steps > 0) & self._is_target[speakers]
        else:
            targets = steps == counts[:, None] - 1
        *sizes, y = (
            to_device(a, self._gather.device) for a in (counts, lengths, speakers, targets)
        )
        return (self._gather.words(ids), *sizes), y


def _target_speaker_mask(names: list[str], options: BatchOptions) -> np.ndarray:
    """Return bool `(speakers,)`, which is true for the speakers whose turns are targets."""
    if (given := options.target_speakers) is None:
        return np.ones(len(names), bool)
    wanted = {given} if isinstance(given, str) else set(given)
    if unknown := wanted.difference(names):
        raise unknown_name("speaker", unknown.pop(), names[:50])
    return np.array([name in wanted for name in names])


def _expand_turns(firsts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every turn of these ranges of turns, and each turn's position in its range."""
    before = positions_in_groups(counts)
    return firsts.repeat(counts) + before, before
