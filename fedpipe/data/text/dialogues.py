"""DialogueBatcher: B × turns × words."""

import numpy as np

from fedpipe.data.batch.gather import Batch, Gatherer
from fedpipe.data.batch.options import BatchOptions
from fedpipe.data.batch.padding import pad_sequences
from fedpipe.data.device import to_device
from fedpipe.data.part_view import PartView
from fedpipe.data.sampling.buckets import TextSizes
from fedpipe.errors import unknown_name
from fedpipe.store.ragged import Ragged


class DialogueBatcher:
    """Batches `((words, turns, lengths, speakers), targets)`. A unit is a run of turns.

    A target is a turn of a target speaker that has a turn before it. A unit is a whole dialogue,
    or with `max_context` one target and the turns that lead up to it.
    """

    def __init__(self, view: PartView, gather: Gatherer, options: BatchOptions) -> None:
        assert view.part.turns is not None
        self._speakers = view.part.turns.speakers
        self._turns = Ragged(view.part.text[0].values, view.part.turns.offsets)
        self._fixed_length = view.data.framing.fixed_length
        self._gather, self._options = gather, options
        self._is_target = _chosen(view.data.speaker_names or [], options)

    def units(self, rows: np.ndarray) -> np.ndarray:
        """For each unit, its first turn and its number of turns."""
        firsts = self._speakers.offsets[rows]
        counts = self._speakers.offsets[rows + 1] - firsts
        if (context := self._options.max_context) is None:
            return np.column_stack([firsts, counts])
        turns, before = _spread(firsts, counts)
        targets = (before > 0) & self._is_target[self._speakers.values[turns]]
        turns, before = turns[targets], np.minimum(before[targets], context)
        return np.column_stack([turns - before, before + 1])

    def sizes(self, units: np.ndarray) -> TextSizes:
        firsts, counts = units.T
        turns, _ = _spread(firsts, counts)
        lengths = self._turns.offsets[turns + 1] - self._turns.offsets[turns]
        longest = np.maximum.reduceat(lengths, counts.cumsum() - counts)
        extents = np.array([counts, np.maximum(longest, self._fixed_length or 1)])
        return TextSizes(counts, counts << 32 | longest, extents, np.prod)

    def __call__(self, units: np.ndarray) -> Batch:
        firsts, counts = np.ascontiguousarray(units.T)
        steps = np.arange(counts.max())
        real = steps < counts[:, None]
        turns = (firsts[:, None] + steps) * real
        starts = self._turns.offsets[turns]
        lengths = (self._turns.offsets[turns + 1] - starts) * real
        width = self._fixed_length or lengths.max()
        ids = pad_sequences(self._turns.values, starts, lengths, width, self._options.pad_first)

        speakers = np.where(real, self._speakers.values[turns], -1)
        if self._options.max_context is None:
            targets = real & (steps > 0) & self._is_target[speakers]
        else:
            targets = steps == counts[:, None] - 1
        *sizes, y = (
            to_device(a, self._gather.device) for a in (counts, lengths, speakers, targets)
        )
        return (self._gather.words(ids), *sizes), y


def _chosen(names: list[str], options: BatchOptions) -> np.ndarray:
    """For each speaker, whether their turns are targets."""
    if (given := options.target_speakers) is None:
        return np.ones(len(names), bool)
    wanted = {given} if isinstance(given, str) else set(given)
    if strange := wanted.difference(names):
        raise unknown_name("speaker", strange.pop(), names[:50])
    return np.array([name in wanted for name in names])


def _spread(firsts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every turn of these runs, and how many come before it in its run."""
    before = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    return firsts.repeat(counts) + before, before
