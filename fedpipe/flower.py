"""A split as a Flower Datasets partitioner. Needs the extra `fedpipe[flower]`."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.randomness import seeded_rng
from fedpipe.store.data import DataFile, Part
from fedpipe.store.split import SplitFile

try:
    from datasets import Dataset, Image
    from flwr_datasets.partitioner import Partitioner
except ImportError as error:
    raise ImportError("fedpipe.flower needs Flower Datasets: install `fedpipe[flower]`.") from error

__all__ = ["SplitPartitioner"]

_SPOT_CHECKS = 16


class SplitPartitioner(Partitioner):
    """Gives each Flower client the rows that a split assigns to it, in the `train` or `test` part.

        partitioner = SplitPartitioner("results/MNIST/splits/iid_clients-10/seed-0.h5")
        federated = FederatedDataset(dataset="ylecun/mnist", partitioners={"train": partitioner})
        partition = federated.load_partition(3)

    The split's row numbers refer to data.h5. The dataset that Flower assigns may be shuffled, or
    still hold rows that fedpipe dropped or held out. The rows of data.h5 are therefore first
    located in Flower's dataset, and checked against its column `label`. Rows that cannot be found
    are an error.
    """

    def __init__(self, split: str | Path, part: str = "train", *, label: str = "label") -> None:
        super().__init__()
        if part not in ("train", "test"):
            raise unknown_name("part", part, ("train", "test"))
        self._split, self._part, self._label = SplitFile(split), part, label
        self._data = self._split.open_data()
        if self._data.task != "classification":
            raise FedpipeError(
                f"{self._data.path} has no labels of classes by which to find its rows in Flower's "
                f"dataset: its task is {self._data.task}. `fedpipe export` writes the row numbers."
            )
        for key in self._split.input_changes:
            raise FedpipeError(
                f"{split} has `{key}`, which only fedpipe's loaders add. Build the split "
                "without it: the clients' rows stay the same."
            )

    @property
    def num_partitions(self) -> int:
        return len(self._split.train)

    def load_partition(self, partition_id: int) -> Dataset:
        if not 0 <= partition_id < self.num_partitions:
            raise FedpipeError(
                f"there is no client {partition_id}: the split has 0 to {self.num_partitions - 1}."
            )
        dataset, rows = self._dataset_and_indices
        return dataset.select(rows[getattr(self._split, self._part)[partition_id]])

    @cached_property
    def _dataset_and_indices(self) -> tuple[Dataset, np.ndarray]:
        """A view of Flower's dataset, and the index in that view of each row of the part."""
        assigned, part = self.dataset, self._data.parts[self._part]
        if self._label not in assigned.column_names:
            raise unknown_name("`label` column", self._label, assigned.column_names)
        for dataset in _candidate_orders(assigned):
            labels = _label_codes(dataset, self._label)
            for rows in _candidate_rows(labels, self._data, self._part):
                if _labels_agree(labels[rows], part) and _pixels_agree(dataset, rows, part):
                    return dataset, rows
        labels = _label_codes(assigned, self._label)
        found = _find_by_pixels(assigned, labels, part)
        if found is not None and _labels_agree(labels[found], part):
            return assigned, found
        raise FedpipeError(
            f"cannot find the {len(part):,} rows of the {self._part} part of {self._data.path} "
            f"among the {len(assigned):,} of Flower's dataset, by their order and `{self._label}`. "
            "Load the same source with shuffle=False, and filter out the rows that `fedpipe "
            "inspect` lists as dropped. Or export the rows: `fedpipe export --format leaf`."
        )


def _candidate_orders(dataset: Dataset) -> Iterator[Dataset]:
    """Yield `dataset`, and then its rows in stored order: FederatedDataset shuffles by default."""
    yield dataset
    if len(dataset) == dataset.data.num_rows:
        stored = Dataset(dataset.data, dataset.info, dataset.split)
        stored.set_format(**_format_arguments(dataset))
        yield stored


def _format_arguments(dataset: Dataset) -> dict[str, Any]:
    settings = dict(dataset.format)
    return settings | settings.pop("format_kwargs")


def _label_codes(dataset: Dataset, column: str) -> np.ndarray:
    """Return an int64 code for each row's label, with −1 for a row without a label."""
    values = dataset.with_format("arrow")[column].to_pylist()
    codes: dict[object, int] = {None: -1, "": -1}
    # Only in a ClassLabel column does −1 mean no label. In data labelled ±1, it is a class.
    if hasattr(dataset.features[column], "names"):
        codes[-1] = -1
    return np.array([codes.setdefault(value, len(codes)) for value in values], np.int64)


def _candidate_rows(labels: np.ndarray, data: DataFile, part: str) -> Iterator[np.ndarray]:
    """Yield each set of rows that a build could have put into `part` from Flower's dataset."""
    labelled = np.flatnonzero(labels >= 0)
    sizes = {name: len(rows) for name, rows in data.parts.items()}
    if len(labelled) == sizes[part]:
        yield labelled
    if len(labelled) == sizes["train"] + sizes["test"]:
        held_out = np.zeros(len(labelled), bool)
        drawn = seeded_rng(data.params.get("holdout_seed", 0), "holdout").permutation(len(labelled))
        held_out[drawn[: sizes["test"]]] = True
        yield labelled[held_out == (part == "test")]


def _labels_agree(flower_labels: np.ndarray, part: Part) -> bool:
    """Return whether each Flower label maps to one label of `part`, however it is numbered."""
    label_map = np.zeros(flower_labels.max() + 2, np.int64)
    label_map[flower_labels] = part.labels
    return bool((label_map[flower_labels] == part.labels).all())


def _image_column(dataset: Dataset, part: Part) -> Dataset | None:
    """Return the dataset's only image column, if its images have the same shape as `part`'s."""
    columns = [name for name, kind in dataset.features.items() if isinstance(kind, Image)]
    if part.images is None or len(columns) != 1:
        return None
    images = dataset.with_format(None).select_columns(columns).cast_column(columns[0], Image())
    return images if _pixels(images[0]).shape == part.images.shape[1:] else None


def _pixels(row: dict[str, Any]) -> np.ndarray:
    """Return the only image of `row` as an array `(channels, height, width)`."""
    (image,) = row.values()
    return np.atleast_3d(image).transpose(2, 0, 1)


def _pixels_agree(dataset: Dataset, rows: np.ndarray, part: Part) -> bool:
    """Spot-check images, because labels say little about the order of rows sorted by label."""
    if part.images is None or (images := _image_column(dataset, part)) is None:
        return True
    spots = np.linspace(0, len(part) - 1, _SPOT_CHECKS).astype(int)
    pairs = ((_pixels(images[int(rows[spot])]), part.images[spot]) for spot in spots)
    return all(np.array_equal(a, b) for a, b in pairs if a.shape == b.shape)


def _find_by_pixels(dataset: Dataset, labels: np.ndarray, part: Part) -> np.ndarray | None:
    """Return the index of each of `part`'s images in a reordered `dataset`, or None on failure."""
    if part.images is None or (images := _image_column(dataset, part)) is None:
        return None
    indices_by_hash = defaultdict(list)
    for index, row in enumerate(images):
        indices_by_hash[hashlib.sha256(_pixels(row).tobytes()).digest()].append(index)
    keys = [hashlib.sha256(image.tobytes()).digest() for image in part.images]
    if not all(key in indices_by_hash for key in keys):
        return None
    # An image may occur twice, under two labels. The unique images show how the labels correspond.
    unique = (
        (row, indices_by_hash[key][0])
        for row, key in enumerate(keys)
        if len(indices_by_hash[key]) == 1
    )
    label_map = {labels[index]: part.labels[row] for row, index in unique}
    found = []
    for key, label in zip(keys, part.labels, strict=True):
        candidates = [
            index for index in indices_by_hash[key] if label_map.get(labels[index], label) == label
        ]
        if not candidates:
            return None
        indices_by_hash[key].remove(candidates[0])
        found.append(candidates[0])
    return np.array(found)
