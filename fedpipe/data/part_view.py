"""One part of data.h5, as the clients of a split see it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fedpipe.data.device import DeviceCache
from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.partition.own_rows import validation_sets
from fedpipe.randomness import derive_seed
from fedpipe.store.data import DataFile, Part, Pixels
from fedpipe.store.split import SplitFile


@dataclass(frozen=True, eq=False)
class PartView:
    """The part `name` of `data`, with the noise and the rotation of `split`.

    Pickling a view stores the paths of its files, and never their arrays.
    """

    data: DataFile
    name: str
    split: SplitFile | None = None
    device_cache: DeviceCache = field(default_factory=DeviceCache)

    def __post_init__(self) -> None:
        if self.name not in self.data.parts:
            raise unknown_name("part", self.name, self.data.parts)

    @cached_property
    def part(self) -> Part:
        part, noise = self.data.parts[self.name], self.split and self.split.label_noise
        if not noise or self.name != "train":
            return part
        labels = part.labels.copy()
        labels[noise.rows] = noise.labels
        return replace(part, labels=labels)

    @cached_property
    def noise_std(self) -> np.ndarray | None:
        """Each row's standard deviation of noise, float32 `(rows,)`, or None without noise.

        It is σ·i/(N−1) for the rows of client i of N.
        """
        if self.split is None or (noise := self.split.noise) is None:
            return None
        if self.part.text:
            raise FedpipeError(
                f"{self.split.path} has `feature_noise`, which does not apply to text. "
                "Remove that key."
            )
        last = max(len(self.split.train) - 1, 1)
        return (noise.sigma * self._owners(self.split) / last).astype(np.float32)

    @cached_property
    def turns(self) -> np.ndarray | None:
        """The cosine and sine of each row's angle, float32 `(rows, 2)`, or None if none turns."""
        if self.split is None or (rotation := self.split.rotation) is None:
            return None
        angles = np.radians(rotation.angles(len(self.split.train)))
        by_client = np.stack([np.cos(angles), np.sin(angles)], 1).astype(np.float32)
        return by_client[self._owners(self.split)]

    @cached_property
    def noise_seed(self) -> int:
        assert self.split is not None and self.split.noise is not None
        return derive_seed(self.split.noise.seed, f"feature noise of {self.name}")

    def arrays(self) -> list[np.ndarray]:
        """Return every array that batches are gathered from, except the word vectors."""
        part = self.part
        text = [array for column in part.text for array in (column.values, column.offsets)]
        columns = [part.labels, part.images, part.features, self.noise_std, self.turns, *text]
        return [column for column in columns if column is not None]

    def __reduce__(self) -> tuple[Any, ...]:
        # `data` is opened again from its path, and so would forget a run's own `pixels`.
        return _restored, (self.data, self.data.pixels, self.name, self.split, self.device_cache)

    def _owners(self, split: SplitFile) -> np.ndarray:
        """Return each row's client. A row without one gets client 0, which sees rows unchanged."""
        owners = np.zeros(len(self.part), np.int64)
        if self.name != "val":
            clients = split.train if self.name == "train" else split.test
            owners[clients.values] = clients.owners
        has_val = self.name == split.val_part and len(split.val)
        if has_val and (positions := validation_sets(split, self.data)) is not None:
            owners[split.val[positions.values]] = positions.owners
        return owners


def _restored(data: DataFile, pixels: Pixels | None, *fields: Any) -> PartView:
    data.pixels = pixels
    return PartView(data, *fields)
