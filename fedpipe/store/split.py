"""Reads and writes seed-N.h5, which records the rows of a data.h5 that each client owns."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.store.artifact import Artifact, settings_of, write_artifact
from fedpipe.store.data import PARTS, DataFile
from fedpipe.store.digest import Entry
from fedpipe.store.ragged import Ragged

# A split's params leave these keys out at these values.
UNSTORED_DEFAULTS: Mapping[str, Any] = {
    **{"skew_by": "label", "rotation": 0.0, "server_rows": 0},
    **{"label_noise": 0.0, "noisy_clients": 1.0, "long_tail": 1.0},
}


@dataclass(frozen=True)
class FeatureNoise:
    """Gaussian noise with standard deviation σ·i/(N−1) for client i of N, fixed for each row."""

    sigma: float
    seed: int


@dataclass(frozen=True)
class Rotation:
    """Group g of G sees its images turned anticlockwise by `degrees`·g/(G−1)."""

    degrees: float
    groups: int | None = None  # of consecutive clients. By default, each client is one

    def angles(self, clients: int) -> np.ndarray:
        """Return each client's angle in degrees, shape `(clients,)`."""
        groups = self.groups or clients
        return self.degrees * (np.arange(clients) * groups // clients) / max(groups - 1, 1)


@dataclass(frozen=True)
class LabelNoise:
    """The clients train on `labels` in place of the true classes of these sorted `rows`."""

    rows: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class Strata:
    """What a partition treats as the rows' labels, such as a region or a bin of the target."""

    title: str
    names: list[str]
    rows: Mapping[str, np.ndarray]  # for each part, each row's index in `names`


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
    rotation: Rotation | None = None,
    strata: Strata | None = None,
    server: np.ndarray | None = None,
    label_noise: LabelNoise | None = None,
) -> str:
    """Write a split and return its digest. `val` holds rows of the part named `val_part`."""
    arrays = {
        "train/indices": train.values,
        "train/offsets": train.offsets,
        "val/indices": val,
        "test/indices": test.values,
        "test/offsets": test.offsets,
    }
    if server is not None and len(server):
        arrays["server/indices"] = server
    if label_noise:
        arrays |= {"label_noise/rows": label_noise.rows, "label_noise/labels": label_noise.labels}
    attributes = {"data_digest": data_digest, "val/indices@part": val_part}
    if noise:
        attributes["feature_noise"] = json.dumps(asdict(noise))
    if rotation:
        attributes["rotation"] = json.dumps({k: v for k, v in asdict(rotation).items() if v})
    entries: dict[str, Entry] = {name: np.asarray(rows, np.int64) for name, rows in arrays.items()}
    if strata:
        entries |= {f"strata/{name}": rows.astype(np.int32) for name, rows in strata.rows.items()}
        entries["strata/names"], attributes["strata/names@title"] = strata.names, strata.title
    version = 3 if label_noise or (rotation and rotation.groups) else 2
    return write_artifact(
        path,
        SplitFile.KIND,
        entries,
        params=params,
        info=info,
        attributes=attributes,
        version=version,
    )


def split_settings(params: Mapping[str, Any], info: Mapping[str, Any]) -> dict[str, Any]:
    """Return a split's config keys, with the `val_by` that its data led to."""
    return settings_of(params) | ({"val_by": info["val_by"]} if "val_by" in info else {})


class SplitFile(Artifact):
    """A seed-N.h5, open for reading.

    `train[c]` and `test[c]` are the int64 row numbers of client c. `val` holds row numbers of the
    part named `val_part`.
    """

    KIND = "fedpipe-split"

    @property
    def settings(self) -> dict[str, Any]:
        return split_settings(self.params, self.info)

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
    def server(self) -> np.ndarray:
        """The rows of the train part that are set aside for the server."""
        return self.arrays.get("server/indices", np.arange(0))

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

    @property
    def rotation(self) -> Rotation | None:
        stored = self.attributes.get("rotation")
        return Rotation(**json.loads(stored)) if stored else None

    @property
    def label_noise(self) -> LabelNoise | None:
        rows = self.arrays.get("label_noise/rows")
        return None if rows is None else LabelNoise(rows, self.arrays["label_noise/labels"])

    @property
    def input_changes(self) -> list[str]:
        """The keys of this split that change the rows, which only the loaders apply."""
        keys = [key for key in ("feature_noise", "rotation") if key in self.attributes]
        return keys + ["label_noise"] * bool(self.label_noise)

    @cached_property
    def strata(self) -> Strata | None:
        """What the partition treated as labels, unless that was the data's classes."""
        if (names := self.strings("strata/names")) is None:
            return None
        stored = {name: self.arrays.get(f"strata/{name}") for name in PARTS}
        rows = {name: array for name, array in stored.items() if array is not None}
        return Strata(self.attributes["strata/names@title"], names, rows)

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
