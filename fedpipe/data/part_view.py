"""One part of data.h5, as the clients of a split see it."""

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
    """The part `name` of `data`, with the feature noise of `split`.

    Pickling a view stores the paths of its files, and never their arrays.
    """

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
        """Each row's standard deviation of noise, float32 `(rows,)`, or None without noise.

        The standard deviation depends on the client that owns the row.
        """
        if self.split is None or (noise := self.split.noise) is None or self.name == "val":
            return None
        if self.part.text:
            raise FedpipeError(
                f"{self.split.path} has `feature_noise`, which does not apply to text. "
                "Remove that key."
            )
        clients = self.split.train if self.name == "train" else self.split.test
        return _row_noise_std(clients, len(self.part), noise.sigma)

    @cached_property
    def noise_seed(self) -> int:
        assert self.split is not None and self.split.noise is not None
        return derive_seed(self.split.noise.seed, f"feature noise of {self.name}")

    def arrays(self) -> list[np.ndarray]:
        """Return every array that batches are gathered from, except the word vectors."""
        part = self.part
        text = [array for column in part.text for array in (column.values, column.offsets)]
        columns = [part.labels, part.images, part.features, self.noise_std, *text]
        return [column for column in columns if column is not None]

    def __reduce__(self) -> tuple[Any, ...]:
        return PartView, (self.data, self.name, self.split, self.device_cache)


def _row_noise_std(client_rows: Ragged, num_rows: int, sigma: float) -> np.ndarray:
    """Return σ·i/(N−1) for the rows of client i of N, and 0 for rows that no client owns."""
    std = np.zeros(num_rows, np.float32)
    std[client_rows.values] = sigma * client_rows.owners / max(len(client_rows) - 1, 1)
    return std
