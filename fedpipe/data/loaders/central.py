"""The centralised baseline: ordinary data-parallel batches of a whole dataset."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fedpipe.data.arguments import positive_int, rank_range
from fedpipe.data.batch.access import BatchTransform
from fedpipe.data.batch.options import GROUPING_OPTIONS, BatchOptions
from fedpipe.data.batcher import Batcher
from fedpipe.data.dataset import RowDataset
from fedpipe.data.device import Device
from fedpipe.data.sampling.indexer import BatchIndexer
from fedpipe.errors import FedpipeError
from fedpipe.randomness import derive_seed, keyed_bits

_INDEXER_KEYWORDS = ("start", "stride", "wrap_to_start")


class CentralLoader:
    """One rank's slots of each global batch. The global batches are the same at any world size."""

    def __init__(
        self,
        dataset: RowDataset,
        global_batch: int,
        rank: int,
        world_size: int,
        device: Device,
        method: str,
        seed: int,
        **options: Any,
    ) -> None:
        own = rank_range(positive_int("global_batch", global_batch), rank, world_size)
        if global_batch < world_size:
            raise FedpipeError(
                f"a `global_batch` of {global_batch} leaves some of {world_size} ranks without "
                "rows. Make it larger, or use fewer ranks."
            )
        walk = {key: options.pop(key) for key in _INDEXER_KEYWORDS if key in options}
        self.dataset = dataset
        self.indexer = BatchIndexer(
            len(dataset), global_batch, method, offset=own.start, width=len(own), seed=seed, **walk
        )
        batching = BatchOptions.from_keywords(options)
        batching.reject(GROUPING_OPTIONS, "a loader whose rows a BatchIndexer chooses")
        self._batcher = Batcher(dataset.view, batching, device)
        self._transform = BatchTransform(batching.transform, batching.transform_key)
        self._slots, self._base = np.array(own), derive_seed(seed, "central augmentation")

    def next(self) -> Any:
        """The next batch. There is always one, and it is never short."""
        rows = self.dataset.locate(self.indexer.indices())
        draws = keyed_bits(self._base, self.indexer.step, self._slots).view(np.int64)
        self.indexer.advance()
        return self._transform(self._batcher(rows, draws))

    def __len__(self) -> int:
        """The steps of an epoch: enough for as many rows as the dataset has."""
        return -(-len(self.dataset) // self.indexer.global_batch)

    def __iter__(self) -> Iterator[Any]:
        """What is left of the current epoch."""
        return (self.next() for _ in range(self.indexer.step % len(self), len(self)))

    def state_dict(self) -> dict[str, Any]:
        return self.indexer.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.indexer.load_state_dict(state)
