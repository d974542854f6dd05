"""Takes a subset of the rows of a part that may not fit in memory."""

from pathlib import Path

import numpy as np

from fedpipe.store.data import Part, Turns
from fedpipe.store.digest import blocks
from fedpipe.store.ragged import Ragged
from fedpipe.store.spool import Spool

_TEXTS_AT_ONCE = 4096


def take_rows(part: Part, rows: np.ndarray, scratch: Path) -> Part:
    """Return a part with only `rows`, a non-empty array of increasing row numbers.

    Large arrays are written to unnamed temporary files under `scratch`.
    """

    def dense(array: np.ndarray | None) -> np.ndarray | None:
        if array is None:
            return None
        if rows[-1] - rows[0] + 1 == len(rows):
            return array[rows[0] : rows[-1] + 1]
        spool = Spool(scratch, array.dtype, array.shape[1:])
        for block in blocks(array[: len(rows)]):
            spool.extend(array[rows[block]])
        return spool.finish()

    def ragged(field: Ragged) -> Ragged:
        spool = Spool(scratch, field.values.dtype)
        for start in range(0, len(rows), _TEXTS_AT_ONCE):
            spool.extend(field.take(rows[start : start + _TEXTS_AT_ONCE]).values)
        return Ragged.from_sizes(spool.finish(), field.sizes[rows])

    labels = part.labels[rows] if len(part.labels) else part.labels
    groups = None if part.groups is None else part.groups[rows]
    users, images, features = map(dense, (part.users, part.images, part.features))
    turns = part.turns and _take_turns(part.turns, rows)
    return Part(
        labels, users, images, features, tuple(map(ragged, part.text)), turns, groups=groups
    )


def _take_turns(turns: Turns, rows: np.ndarray) -> Turns:
    sizes = Ragged(np.diff(turns.offsets), turns.speakers.offsets).take(rows).values
    return Turns(turns.speakers.take(rows), np.concatenate([[0], np.cumsum(sizes)]))
