"""Reads and writes seed-N.h5, which records the rows of a data.h5 that each client owns."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.store.artifact import Artifact, write_artifact
from fedpipe.store.data import DataFile
from fedpipe.store.ragged import Ragged


@dataclass(frozen=True)
class FeatureNoise:
    """Gaussian noise with standard deviation σ·i/(N−1) for client i of N, fixed for each row."""

    sigma: float
    seed: int


def write_split(
    path: Path,
    *,
    train: Ragged,
    test: Ragged,
    val: np.ndarray,
    val_part: str,
    data_digest: str,
    params: Mapping[str, Any],
    info: Mapping[str, Any],
    noise: FeatureNoise | None = None,
) -> str:
    """Write a split and return its digest. `val` holds rows of the part named `val_part`."""
    arrays = {
        "train/indices": train.values,
        "train/offsets": train.offsets,
        "val/indices": val,
        "test/indices": test.values,
        "test/offsets": test.offsets,
    }
    attributes = {"data_digest": data_digest, "val/indices@part": val_part}
    if noise:
        attributes["feature_noise"] = json.dumps(asdict(noise))
    entries = {name: np.asarray(array, np.int64) for name, array in arrays.items()}
    return write_artifact(
        path, SplitFile.KIND, entries, params=params, info=info, attributes=attributes
    )


class SplitFile(Artifact):
    """A seed-N.h5, open for reading.

    `train[c]` and `test[c]` are the int64 row numbers of client c. `val` holds row numbers of the
    part named `val_part`.
    """

    KIND = "fedpipe-split"

    @property
    def train(self) -> Ragged:
        return Ragged(self.arrays["train/indices"], self.arrays["train/offsets"])

    @property
    def test(self) -> Ragged:
        return Ragged(self.arrays["test/indices"], self.arrays["test/offsets"])

    @property
    def val(self) -> np.ndarray:
        return self.arrays["val/indices"]

    @property
    def val_part(self) -> str:
        return self.attributes["val/indices@part"]

    @property
    def data_digest(self) -> str:
        return self.attributes["data_digest"]

    @property
    def noise(self) -> FeatureNoise | None:
        stored = self.attributes.get("feature_noise")
        return FeatureNoise(**json.loads(stored)) if stored else None

    def open_data(self) -> DataFile:
        """Open the nearest data.h5 above this file, checking that the split was made from it."""
        folders = self.path.resolve().parents[:3]
        found = next((path for f in folders if (path := f / "data.h5").is_file()), None)
        if found is None:
            raise FedpipeError(
                f"{self.path} holds row numbers only, and there is no data.h5 in its folder or "
                "the two above it. Copy the dataset's data.h5 along with the split."
            )
        data = DataFile(found)
        if data.digest != self.data_digest:
            raise FedpipeError(
                f"{self.path} was made from other data than {found} (digest "
                f"{self.data_digest[:12]}, not {data.digest[:12]}). Build again to renew the split."
            )
        return data
