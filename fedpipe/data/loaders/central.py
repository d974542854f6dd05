"""The loader of the centralised baseline: ordinary data-parallel batches of a whole dataset."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fedpipe.data.arguments import positive_int, rank_range
from fedpipe.data.batch.options import GROUPING_OPTIONS, BatchOptions
from fedpipe.data.batcher import Batcher
from fedpipe.data.dataset import RowDataset
from fedpipe.data.device import DeviceLike
from fedpipe.data.sampling.indexer import BatchIndexer
from fedpipe.errors import FedpipeError
from fedpipe.randomness import derive_seed, keyed_bits

_INDEXER_KEYWORDS = ("start", "stride", "wrap_to_start")


class CentralLoader:
    """Yields one rank's shard of each global batch. Global batches do not depend on world size.

        loader = fed.central_loader(global_batch=128, rank=0, world_size=2)
        for x, y in loader:  # one epoch, in batches of 64
            ...

    For images and features, `x` is float32 `(batch, *sample_shape)` and `y` is int64 `(batch,)`,
    where `batch` is `global_batch / world_size`, rounded up or down. `Federation` lists the shapes
    of text.
    """

    def __init__(
        self,
        dataset: RowDataset,
        global_batch: int,
        rank: int,
        world_size: int,
        device: DeviceLike,
        method: str,
        seed: int,
        **options: Any,
    ) -> None:
        shard = rank_range(positive_int("global_batch", global_batch), rank, world_size)
        if global_batch < world_size:
            raise FedpipeError(
                f"a `global_batch` of {global_batch} leaves some of {world_size} ranks without "
                "rows. Make it larger, or use fewer ranks."
            )
        indexer_options = {key: options.pop(key) for key in _INDEXER_KEYWORDS if key in options}
        self.dataset = dataset
        self.indexer = BatchIndexer(
            len(dataset),
            global_batch,
            method,
            offset=shard.start,
            width=len(shard),
            seed=seed,
            **indexer_options,
        )
        self._options = BatchOptions.from_keywords(options)
        self._options.reject(GROUPING_OPTIONS, "a loader whose rows a BatchIndexer chooses")
        self._batcher = Batcher(dataset.view, self._options, device)
        self._slots = np.array(shard)
        self._augmentation_seed = derive_seed(seed, "central augmentation")

    def next(self) -> Any:
        """Return the next batch. The loader never runs out, and a batch is never short."""
        rows = self.dataset.row_numbers(self.indexer.indices())
        draws = keyed_bits(self._augmentation_seed, self.indexer.step, self._slots).view(np.int64)
        self.indexer.advance()
        return self._options.transformed(self._batcher(rows, draws))

    def __len__(self) -> int:
        """Return the steps in an epoch: the dataset's size over `global_batch`, rounded up."""
        return -(-len(self.dataset) // self.indexer.global_batch)

    def __iter__(self) -> Iterator[Any]:
        """Yield the remaining batches of the current epoch."""
        return (self.next() for _ in range(self.indexer.step % len(self), len(self)))

    def state_dict(self) -> dict[str, Any]:
        return self.indexer.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.indexer.load_state_dict(state)
