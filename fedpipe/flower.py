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
    """Gives each Flower client the rows that a split gave it, of the `train` or `test` part.

    The split's row numbers count the rows of our data.h5, and the dataset that Flower assigns
    may be shuffled, or still hold rows that we dropped or held out. So our rows are first found
    in it, and checked against its column `label`. If they cannot be found, that is an error.
    """

    def __init__(self, split: str | Path, part: str = "train", *, label: str = "label") -> None:
        super().__init__()
        if part not in ("train", "test"):
            raise unknown_name("part", part, ("train", "test"))
        self._split, self._part, self._label = SplitFile(split), part, label
        self._data = self._split.open_data()
        if self._data.task != "classification":
            raise FedpipeError(
                f"{self._data.path} has no labels by which to find its rows in Flower's dataset. "
                "`fedpipe export` writes the row numbers."
            )
        if self._split.noise:
            raise FedpipeError(
                f"{split} has `feature_noise`, which only fedpipe's loaders add. Build the split "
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
        dataset, rows = self._located
        return dataset.select(rows[getattr(self._split, self._part)[partition_id]])

    @cached_property
    def _located(self) -> tuple[Dataset, np.ndarray]:
        """A view of the assigned dataset, and the place in it of each row of our part."""
        given, ours = self.dataset, self._data.parts[self._part]
        if self._label not in given.column_names:
            raise unknown_name("`label` column", self._label, given.column_names)
        for dataset in _orders(given):
            labels = _label_codes(dataset, self._label)
            for rows in _selections(labels, self._data, self._part):
                if _labels_agree(labels[rows], ours) and _pixels_agree(dataset, rows, ours):
                    return dataset, rows
        labels = _label_codes(given, self._label)
        found = _find_by_pixels(given, labels, ours)
        if found is not None and _labels_agree(labels[found], ours):
            return given, found
        raise FedpipeError(
            f"cannot find the {len(ours):,} rows of the {self._part} part of {self._data.path} "
            f"among the {len(given):,} of Flower's dataset, by their order and `{self._label}`. "
            "Load the same source with shuffle=False, and filter out the rows that `fedpipe "
            "inspect` lists as dropped. Or take the rows along: `fedpipe export --format leaf`."
        )


def _orders(dataset: Dataset) -> Iterator[Dataset]:
    """As it is; then as it is stored, since FederatedDataset shuffles unless told not to."""
    yield dataset
    if len(dataset) == dataset.data.num_rows:
        stored = Dataset(dataset.data, dataset.info, dataset.split)
        stored.set_format(**_format(dataset))
        yield stored


def _format(dataset: Dataset) -> dict[str, Any]:
    settings = dict(dataset.format)
    return settings | settings.pop("format_kwargs")


def _label_codes(dataset: Dataset, column: str) -> np.ndarray:
    """Equal numbers for equal labels, and −1 for no label, as the Hub's datasets write it."""
    values = dataset.with_format("arrow")[column].to_pylist()
    codes: dict[object, int] = {None: -1, "": -1}
    # A −1 is a class of its own in data that is labelled ±1, which has no ClassLabel.
    if hasattr(dataset.features[column], "names"):
        codes[-1] = -1
    return np.array([codes.setdefault(value, len(codes)) for value in values], np.int64)


def _selections(labels: np.ndarray, data: DataFile, part: str) -> Iterator[np.ndarray]:
    """The rows that building would have put into `part`, had it read this dataset."""
    labelled = np.flatnonzero(labels >= 0)
    sizes = {name: len(rows) for name, rows in data.parts.items()}
    if len(labelled) == sizes[part]:
        yield labelled
    if len(labelled) == sizes["train"] + sizes["test"]:
        held_out = np.zeros(len(labelled), bool)
        drawn = seeded_rng(data.params.get("holdout_seed", 0), "holdout").permutation(len(labelled))
        held_out[drawn[: sizes["test"]]] = True
        yield labelled[held_out == (part == "test")]


def _labels_agree(theirs: np.ndarray, ours: Part) -> bool:
    """Whether each of their labels stands for one of ours, however it is spelled or numbered."""
    meaning = np.zeros(theirs.max() + 2, np.int64)
    meaning[theirs] = ours.labels
    return bool((meaning[theirs] == ours.labels).all())


def _images(dataset: Dataset, ours: Part) -> Dataset | None:
    """Their one column of images, if its pixels can be compared with ours, being of that size."""
    columns = [name for name, kind in dataset.features.items() if isinstance(kind, Image)]
    if ours.images is None or len(columns) != 1:
        return None
    images = dataset.with_format(None).select_columns(columns).cast_column(columns[0], Image())
    return images if _pixels(images[0]).shape == ours.images.shape[1:] else None


def _pixels(row: dict[str, Any]) -> np.ndarray:
    (image,) = row.values()
    return np.atleast_3d(image).transpose(2, 0, 1)


def _pixels_agree(dataset: Dataset, rows: np.ndarray, ours: Part) -> bool:
    """Where rows are sorted by label, the labels alone say little about their order."""
    if ours.images is None or (images := _images(dataset, ours)) is None:
        return True
    spots = np.linspace(0, len(ours) - 1, _SPOT_CHECKS).astype(int)
    pairs = ((_pixels(images[int(rows[spot])]), ours.images[spot]) for spot in spots)
    return all(np.array_equal(a, b) for a, b in pairs if a.shape == b.shape)


def _find_by_pixels(dataset: Dataset, labels: np.ndarray, ours: Part) -> np.ndarray | None:
    """For copies that hold the same images in another order."""
    if ours.images is None or (images := _images(dataset, ours)) is None:
        return None
    places = defaultdict(list)
    for place, row in enumerate(images):
        places[hashlib.sha256(_pixels(row).tobytes()).digest()].append(place)
    keys = [hashlib.sha256(image.tobytes()).digest() for image in ours.images]
    if not all(key in places for key in keys):
        return None
    # An image may occur twice, under two labels. The others tell which of theirs is which of ours.
    single = ((row, places[key][0]) for row, key in enumerate(keys) if len(places[key]) == 1)
    meaning = {labels[place]: ours.labels[row] for row, place in single}
    found = []
    for key, label in zip(keys, ours.labels, strict=True):
        fitting = [place for place in places[key] if meaning.get(labels[place], label) == label]
        if not fitting:
            return None
        places[key].remove(fitting[0])
        found.append(fitting[0])
    return np.array(found)
