"""The evaluation loader: no shuffling or augmentation, and each row on exactly one rank."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from fedpipe.data.arguments import rank_range
from fedpipe.data.batch.options import BatchOptions
from fedpipe.data.batcher import Batcher
from fedpipe.data.dataset import RowDataset
from fedpipe.data.device import DeviceLike


class EvalLoader:
    """Yields batches of one rank's shard of `dataset`. The loader can be iterated many times.

        correct = sum((model(x).argmax(1) == y).sum() for x, y in fed.eval_loader("test"))

    For images and features, `x` is float32 `(batch, *sample_shape)` and `y` is int64 `(batch,)`;
    `Federation` lists the shapes of text. The last batch may be short. `samples` is the number of
    rows in the shard.
    """

    def __init__(
        self,
        dataset: RowDataset,
        batch_size: int | None,
        rank: int = 0,
        world_size: int = 1,
        device: DeviceLike = "cpu",
        **options: Any,
    ) -> None:
        self._options = BatchOptions.from_keywords(options)
        shard = rank_range(len(dataset), rank, world_size)
        self.dataset, self.samples = dataset, len(shard)
        self.batch_size = self._options.max_rows(batch_size, default=512)
        batcher = Batcher(dataset.view, self._options, device)
        if self._options.bptt:
            # Ranks shard the windows and not the rows, so no window depends on the world size.
            self._pass = batcher.plan(dataset.rows, self.batch_size)
            self._batches = rank_range(self._pass.size, rank, world_size)
        else:
            self._pass = batcher.plan(dataset.rows_in_range(shard), self.batch_size)
            self._batches = range(self._pass.size)

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        for batch in islice(self._pass.read(self._batches.start), len(self)):
            yield self._options.transformed(self.dataset.apply_collate(batch, self.dataset.collate))
