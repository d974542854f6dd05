"""One part of a data.h5, as a split's clients see it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fedpipe.data.device import DeviceCache
from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.randomness import derive_seed
from fedpipe.store.data import DataFile, Part
from fedpipe.store.ragged import Ragged
from fedpipe.store.split import SplitFile


@dataclass(frozen=True, eq=False)
class PartView:
    """The part `name`, with the feature noise of `split`. A pickle holds paths, never arrays."""

    data: DataFile
    name: str
    split: SplitFile | None = None
    device_cache: DeviceCache = field(default_factory=DeviceCache)

    def __post_init__(self) -> None:
        if self.name not in self.data.parts:
            raise unknown_name("part", self.name, self.data.parts)

    @property
    def part(self) -> Part:
        return self.data.parts[self.name]

    @cached_property
    def noise_std(self) -> np.ndarray | None:
        """Each row's deviation of noise, if there is any: that of the client that holds the row."""
        if self.split is None or (noise := self.split.noise) is None or self.name == "val":
            return None
        if self.part.text:
            raise FedpipeError(
                f"{self.split.path} has `feature_noise`, which text cannot take. Remove that key."
            )
        clients = self.split.train if self.name == "train" else self.split.test
        return _row_noise_std(clients, len(self.part), noise.sigma)

    @cached_property
    def noise_seed(self) -> int:
        assert self.split is not None and self.split.noise is not None
        return derive_seed(self.split.noise.seed, f"feature noise of {self.name}")

    def arrays(self) -> list[np.ndarray]:
        """All that a batch is gathered from, the word vectors aside."""
        part = self.part
        text = [array for column in part.text for array in (column.values, column.offsets)]
        columns = [part.labels, part.images, part.features, self.noise_std, *text]
        return [column for column in columns if column is not None]

    def __reduce__(self) -> tuple[Any, ...]:
        return PartView, (self.data, self.name, self.split, self.device_cache)


def _row_noise_std(clients: Ragged, rows: int, sigma: float) -> np.ndarray:
    """σ·i/(N−1) for the rows of client i, and 0 for rows that no client holds."""
    noise_std = np.zeros(rows, np.float32)
    noise_std[clients.values] = sigma * clients.owners / max(len(clients) - 1, 1)
    return noise_std
