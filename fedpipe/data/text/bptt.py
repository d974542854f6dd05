"""BPTT: a stream of tokens, cut into columns and read in windows."""

import numpy as np

from fedpipe.data.batch.gather import Batch, Gatherer
from fedpipe.data.device import to_device
from fedpipe.store.ragged import Ragged


def token_stream(text: Ragged, rows: np.ndarray) -> np.ndarray:
    """The tokens of `rows`, end to end in the source's order. Those of one run are not copied."""
    rows = np.sort(rows)
    if len(rows) and (np.diff(rows) == 1).all():
        return text.values[text.offsets[rows[0]] : text.offsets[rows[-1] + 1]]
    return text.take(rows).values


class BpttWindows:
    """Batches `((words, lengths), targets)`. Each column goes on where it ended in the last."""

    def __init__(
        self, stream: np.ndarray, columns: int, length: int, gather: Gatherer, batch_first: bool
    ) -> None:
        self._stream, self._length = stream, length
        self._height = -(-len(stream) // columns)
        self._tops = np.arange(columns) * self._height
        self._gather, self._batch_first = gather, batch_first

    def __len__(self) -> int:
        return max(0, -((1 - self._height) // self._length))

    def __call__(self, window: int) -> Batch:
        top = window * self._length
        places = np.arange(top, min(top + self._length + 1, self._height))[:, None] + self._tops
        tokens = self._stream.take(places, mode="clip")
        ids = np.multiply(tokens, places < len(self._stream), dtype=np.int64)
        # Copies, so that changing the inputs does not change the targets.
        x, y = (np.array(a.T if self._batch_first else a, order="C") for a in (ids[:-1], ids[1:]))
        device = self._gather.device
        return (self._gather.words(x), to_device((ids[:-1] > 0).sum(0), device)), to_device(
            y, device
        )
