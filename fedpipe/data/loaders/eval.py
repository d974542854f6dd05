"""Evaluation batches: never shuffled or augmented, each row on exactly one rank."""

from collections.abc import Iterator
from typing import Any

from fedpipe.data.arguments import rank_range
from fedpipe.data.batch.access import BatchTransform
from fedpipe.data.batch.options import BatchOptions
from fedpipe.data.batcher import Batcher
from fedpipe.data.dataset import RowDataset
from fedpipe.data.device import Device


class EvalLoader:
    """One rank's share of `dataset`, which is `samples` rows. It can be iterated many times."""

    def __init__(
        self,
        dataset: RowDataset,
        batch_size: int | None,
        rank: int = 0,
        world_size: int = 1,
        device: Device = "cpu",
        **options: Any,
    ) -> None:
        batching = BatchOptions.from_keywords(options)
        own = rank_range(len(dataset), rank, world_size)
        self.dataset, self.samples = dataset, len(own)
        self.batch_size = batching.max_rows(batch_size, default=512)
        self._transform = BatchTransform(batching.transform, batching.transform_key)
        batcher = Batcher(dataset.view, batching, device)
        if batching.bptt:
            # The ranks share the windows of one stream, so their number changes no window.
            windows = batcher.plan(dataset.rows, self.batch_size)
            self._pass = windows.select(rank_range(windows.size, rank, world_size))
        else:
            self._pass = batcher.plan(dataset.rows_at(own), self.batch_size)

    def __len__(self) -> int:
        return self._pass.size

    def __iter__(self) -> Iterator[Any]:
        for batch in self._pass.read(0):
            yield self._transform(self.dataset.apply_collate(batch, self.dataset.collate))
