"""Windows of a token stream, for truncated backpropagation through time (BPTT)."""

from collections.abc import Iterator

import numpy as np

from fedpipe.data.batch.gather import Batch, Gatherer
from fedpipe.data.device import to_device
from fedpipe.store.ragged import Ragged


def token_stream(text: Ragged, rows: np.ndarray) -> np.ndarray:
    """Return the tokens of `rows`, joined in source order. Consecutive rows are not copied."""
    rows = np.sort(rows)
    if len(rows) and (np.diff(rows) == 1).all():
        return text.values[text.offsets[rows[0]] : text.offsets[rows[-1] + 1]]
    return text.take(rows).values


class BpttWindows:
    """Cuts a stream into `columns`, and gives batches `((words, lengths), targets)`.

    `targets` is int64 `(length, columns)`, and holds the token after each of `words`, or for
    padding 0 (with a pretrained tokenizer, -100). `words` is int64 ids of the same shape, or
    float32 vectors on a further axis. `batch_first` swaps the first two axes. `lengths` is int64
    `(columns,)`. Each column continues where it ended in the previous window, and the last window
    may be shorter.
    """

    def __init__(
        self, stream: np.ndarray, columns: int, length: int, gather: Gatherer, batch_first: bool
    ) -> None:
        self._stream, self._length = stream, length
        self._column_length = -(-len(stream) // columns)
        self._column_starts = np.arange(columns) * self._column_length
        self._gather, self._batch_first = gather, batch_first

    def __len__(self) -> int:
        return max(0, -((1 - self._column_length) // self._length))

    def batches(self, start: int) -> Iterator[Batch]:
        return map(self._batch, range(start, len(self)))

    def _batch(self, window: int) -> Batch:
        start = window * self._length
        positions = (
            np.arange(start, min(start + self._length + 1, self._column_length))[:, None]
            + self._column_starts
        )
        tokens = self._stream.take(positions, mode="clip")
        inside = positions < len(self._stream)
        words = np.where(inside[:-1], tokens[:-1], self._gather.padding_id)
        targets = np.where(inside[1:], tokens[1:], self._gather.no_target)
        x, y = (
            np.array(a.T if self._batch_first else a, np.int64, order="C") for a in (words, targets)
        )
        device = self._gather.device
        lengths = to_device(inside[:-1].sum(0), device)
        return (self._gather.words(x), lengths), to_device(y, device)
