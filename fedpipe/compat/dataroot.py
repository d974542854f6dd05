"""From a `dataroot` to artifacts: found in a results folder, or built from the raw files there."""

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

log = logging.getLogger(__name__)

_GLOVE = "glove.840B.300d.txt"


@dataclass(frozen=True)
class RawFileLayout:
    """Where users keep a dataset: in one of `folders`, known by the file `marker`, or packed."""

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


def canonical_dataset_name(typed: str, others: Iterable[str] = ()) -> str:
    """The dataset that `typed` names, in any letter case."""
    names = list(dict.fromkeys([*RAW_FILE_LAYOUTS, *others]))
    alike = [name for name in names if normalize_name(name) == normalize_name(typed)]
    if not alike:
        raise NotImplementedError(str(unknown_name("dataset", typed, names)))
    return typed if typed in alike else alike[0]


def open_split(root: Path, typed: str, settings: Mapping[str, Any]) -> Federation:
    """The split with these settled `settings`, which is built first if it is missing or stale."""
    built = [path.parent.name for path in root.glob("*/data.h5")]
    name = canonical_dataset_name(typed, built)
    if name not in built:
        return _build(root, name, settings)
    for path in matching_splits(root / name, settings):
        with suppress(FedpipeError):  # it was made from an earlier data.h5
            return load(path)
    # Imported here, so that a folder with the split needs only what loading needs.
    from fedpipe.pipeline.local import ensure_split

    return load(ensure_split(root, name, settings))


def open_data(root: Path, name: str) -> DataFile:
    if (path := root / name / "data.h5").is_file():
        return DataFile(path)
    return _build(root, name, {"partition": "iid", "clients": 1}).data


def _build(root: Path, name: str, settings: Mapping[str, Any]) -> Federation:
    """Asks the planner every time, so that a raw file that has changed is never served stale."""
    from fedpipe.pipeline.local import build_splits

    # Given `data/snli_1.0`, use what was built for `data`.
    inside = root.name in ("snli_1.0", "sent140")
    results = _results_folder(root.parent if inside else root)
    config = {
        "results": str(results),
        "downloads": str(results / "downloads"),
        "datasets": {name: _raw_files(root, name, results)},
        "experiments": [{"dataset": name, **settings}],
    }
    (path,) = build_splits(config)
    return load(path)


def _raw_files(root: Path, name: str, results: Path) -> dict[str, Any]:
    """The config's entry for the files that are there. The catalog supplies the others."""
    layout, entry = RAW_FILE_LAYOUTS[name], dict[str, Any]()
    folders = (f for f in _places(root, name, layout.folders) if any(f.glob(layout.marker)))
    archives = _places(root, name, layout.archives)
    if folder := next(folders, None):
        # Sent140's folder also holds the vectors, and perhaps our own results.
        by_part = {part: str(folder / f"{part}.json") for part in ("train", "test")}
        entry["source"] = by_part if name == "Sent140" else str(folder)
    elif archives:
        entry["source"] = str(archives[0])
    if vectors := _places(root, name, layout.vectors):
        entry["vectors"] = str(vectors[0])

    for key, usual in ("source", layout.folders), ("vectors", layout.vectors):
        if usual and key not in entry and not (results / name / "data.h5").exists():
            log.warning("%s is not there, so the catalog's files are used.", root / usual[0])
    return entry


def _places(root: Path, name: str, relative: Iterable[str]) -> list[Path]:
    """Those that exist. Some give torchvision a root for each dataset, such as `data/CIFAR10`."""
    bases = root, root / name, root / name.lower()
    return [base / path for path in relative for base in bases if (base / path).exists()]


def _results_folder(root: Path) -> Path:
    """Beside the raw files, or in the user's cache where those are shared and read-only."""
    beside = root / "fedpipe"
    nearest = next(path for path in (beside, *beside.parents) if path.exists())
    if os.access(nearest, os.W_OK):
        return beside
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "fedpipe" / hashlib.sha256(bytes(root)).hexdigest()[:16]
