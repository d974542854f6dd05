"""Finds a split in a `dataroot`, or builds the split from the raw files in that folder."""

import hashlib
import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedpipe.data.federation import Federation, load
from fedpipe.data.find_split import matching_splits
from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.options import normalize_name
from fedpipe.store.data import DataFile
from fedpipe.store.split import UNSTORED_DEFAULTS

log = logging.getLogger(__name__)

_GLOVE = "glove.840B.300d.txt"


@dataclass(frozen=True)
class RawFileLayout:
    """Where users keep a dataset's raw files, relative to their `dataroot`.

    The files are in one of `folders`, recognised by a file that matches `marker`, or in one of
    `archives`. Word vectors are at one of the paths in `vectors`. `classes` is the number of
    classes.
    """

    classes: int
    folders: tuple[str, ...]
    marker: str
    archives: tuple[str, ...] = ()
    vectors: tuple[str, ...] = ()


RAW_FILE_LAYOUTS = {
    "MNIST": RawFileLayout(10, ("MNIST/raw",), "train-images*"),
    "FashionMNIST": RawFileLayout(10, ("FashionMNIST/raw",), "train-images*"),
    "CIFAR10": RawFileLayout(
        10,
        ("cifar-10-batches-py", "cifar-10-batches-bin"),
        "data_batch_1*",
        ("cifar-10-python.tar.gz", "cifar-10-binary.tar.gz"),
    ),
    "CIFAR100": RawFileLayout(
        100,
        ("cifar-100-python", "cifar-100-binary"),
        "train*",
        ("cifar-100-python.tar.gz", "cifar-100-binary.tar.gz"),
    ),
    "SNLI": RawFileLayout(
        3,
        ("snli_1.0/SNLI", "SNLI"),
        "s1.train",
        ("snli_1.0.zip",),
        (f"snli_1.0/GloVe/{_GLOVE}", f"GloVe/{_GLOVE}", _GLOVE),
    ),
    "Sent140": RawFileLayout(
        2,
        ("sent140", "."),
        "train.json",
        ("trainingandtestdata.zip",),
        (f"sent140/{_GLOVE}", _GLOVE),
    ),
}


def canonical_dataset_name(spelling: str, others: Iterable[str] = ()) -> str:
    """Return the name of the known dataset that `spelling` means, in any letter case."""
    names = list(dict.fromkeys([*RAW_FILE_LAYOUTS, *others]))
    matches = [name for name in names if normalize_name(name) == normalize_name(spelling)]
    if not matches:
        raise NotImplementedError(str(unknown_name("dataset", spelling, names)))
    return spelling if spelling in matches else matches[0]


def open_split(root: Path, dataset_name: str, settings: Mapping[str, Any]) -> Federation:
    """Open the split with these resolved `settings`, building it first if missing or stale."""
    built = [path.parent.name for path in root.glob("*/data.h5")]
    name = canonical_dataset_name(dataset_name, built)
    if name not in built:
        return _build(root, name, settings)
    for path in matching_splits(root / name, {**UNSTORED_DEFAULTS, **settings}):
        with suppress(FedpipeError):  # the split was made from an earlier data.h5
            return load(path)
    # Imported here, so that opening an existing split does not need the pipeline's dependencies.
    from fedpipe.pipeline.local import ensure_split

    return load(ensure_split(root, name, settings))


def open_data(root: Path, name: str) -> DataFile:
    """Open the dataset's data.h5, building it first from the raw files if necessary."""
    if (path := root / name / "data.h5").is_file():
        return DataFile(path)
    return _build(root, name, {"partition": "iid", "clients": 1}).data


def _build(root: Path, name: str, settings: Mapping[str, Any]) -> Federation:
    """Build what is missing or stale from the raw files in `root`, and open the split.

    The planner runs on every call, so a changed raw file never gives stale data.
    """
    from fedpipe.pipeline.local import build_splits

    # For the root `data/snli_1.0`, reuse the results that were built for `data`.
    inside = root.name in ("snli_1.0", "sent140")
    results = _results_folder(root.parent if inside else root)
    config = {
        "results": str(results),
        "downloads": str(results / "downloads"),
        "datasets": {name: _dataset_entry(root, name, results)},
        "experiments": [{"dataset": name, **settings}],
    }
    (path,) = build_splits(config)
    return load(path)


def _dataset_entry(root: Path, name: str, results: Path) -> dict[str, Any]:
    """Return the dataset's config entry, naming the raw files found. The catalog has the rest."""
    layout, entry = RAW_FILE_LAYOUTS[name], dict[str, Any]()
    folders = (f for f in _existing_paths(root, name, layout.folders) if any(f.glob(layout.marker)))
    archives = _existing_paths(root, name, layout.archives)
    if folder := next(folders, None):
        # Sent140's folder also holds the vectors, and perhaps fedpipe's results.
        by_part = {part: str(folder / f"{part}.json") for part in ("train", "test")}
        entry["source"] = by_part if name == "Sent140" else str(folder)
    elif archives:
        entry["source"] = str(archives[0])
    if vectors := _existing_paths(root, name, layout.vectors):
        entry["vectors"] = str(vectors[0])

    for key, expected in ("source", layout.folders), ("vectors", layout.vectors):
        if expected and key not in entry and not (results / name / "data.h5").exists():
            log.warning("%s is not there, so the catalog's files are used.", root / expected[0])
    return entry


def _existing_paths(root: Path, name: str, relative: Iterable[str]) -> list[Path]:
    """Return the `relative` paths that exist under `root` or under its folder for the dataset.

    Some users give torchvision a root for each dataset, such as `data/CIFAR10`.
    """
    bases = root, root / name, root / name.lower()
    return [base / path for path in relative for base in bases if (base / path).exists()]


def _results_folder(root: Path) -> Path:
    """Return `root/fedpipe`, or a folder in the user's cache if `root` is read-only."""
    beside = root / "fedpipe"
    nearest = next(path for path in (beside, *beside.parents) if path.exists())
    if os.access(nearest, os.W_OK):
        return beside
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "fedpipe" / hashlib.sha256(bytes(root)).hexdigest()[:16]
