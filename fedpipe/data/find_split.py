"""Finding a split by the settings stored in it."""

import json
import logging
from collections.abc import Iterable, Mapping
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.options import normalize_name
from fedpipe.store.artifact import settings_of
from fedpipe.store.split import SplitFile

log = logging.getLogger(__name__)

# From a results folder, a dataset's, its splits' and a setting's.
_PATTERNS = ("*/splits/*/seed-*.h5", "splits/*/seed-*.h5", "*/seed-*.h5", "seed-*.h5")
_LISTED = 30

SplitSettings = Mapping[str, Any]


def find_split(place: Path, wanted: SplitSettings) -> SplitFile:
    """The file `place`, or the only split below that folder, that has the `wanted` settings."""
    if not place.is_dir():
        split = SplitFile(place)
        if not _matches(split.settings, wanted):
            raise _no_match(place, wanted, {place: split.settings})
        return split
    if not (found := matching_splits(place, wanted)):
        # A file may have been renamed, and the message lists everything anyway.
        everything = _read(_splits_in(place))
        if not (found := _matching(everything, wanted)):
            raise _no_match(place, wanted, everything)
    if len(found) > 1:
        raise FedpipeError(
            f"{len(found)} splits in {place} match {_keys(wanted) or 'when no key is given'}. "
            f"Add the keys that tell them apart, or give a path:\n{_listing(found)}"
        )
    return SplitFile(*found)


def matching_splits(folder: Path, wanted: SplitSettings) -> dict[Path, SplitSettings]:
    """The splits below `folder` that have the `wanted` settings, each with all of its own."""
    likely = (path for path in _splits_in(folder) if _could_match(path, wanted))
    return _matching(_read(likely), wanted)


def _splits_in(folder: Path) -> list[Path]:
    return sorted(path for pattern in _PATTERNS for path in folder.glob(pattern))


def _could_match(path: Path, wanted: SplitSettings) -> bool:
    """What the path alone says, so that most files need not be opened."""
    folder = path.absolute().parent.parent.parent
    named = {"dataset": folder.name, "seed": path.stem.removeprefix("seed-")}
    return _matches(named, {key: wanted[key] for key in named if key in wanted})


def _read(paths: Iterable[Path]) -> dict[Path, SplitSettings]:
    splits: dict[Path, SplitSettings] = {}
    for path in paths:
        try:
            # Several times quicker than a SplitFile. Through Python's file, HDF5 takes no lock.
            with path.open("rb") as raw, h5py.File(raw, "r") as file:
                splits[path] = settings_of(json.loads(file.attrs["params"]))
        except (OSError, KeyError, ValueError, RuntimeError) as error:
            log.warning("Passing over %s, which cannot be read: %s", path, error)
    return splits


def _matching(
    splits: Mapping[Path, SplitSettings], wanted: SplitSettings
) -> dict[Path, SplitSettings]:
    found = {path: params for path, params in splits.items() if _matches(params, wanted)}
    # Datasets named `snli-a` and `SNLI_A` can exist side by side.
    exact = {path: p for path, p in found.items() if p.get("dataset") == wanted.get("dataset")}
    return exact or found


def _matches(params: SplitSettings, wanted: SplitSettings) -> bool:
    stored = {normalize_name(key): value for key, value in params.items()}
    return all(
        _plain(stored.get(normalize_name(key))) == _plain(value) for key, value in wanted.items()
    )


def _plain(value: Any) -> Any:
    """One form for all the ways to write a value: 0.5 and "0.50", "MNIST" and "mnist"."""
    if isinstance(value, str) and "," in value:
        value = value.split(",")
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    try:
        number = Decimal(int(value) if isinstance(value, bool) else str(value))
    except InvalidOperation:
        return {"true": 1, "false": 0}.get(normalize_name(value), normalize_name(value))
    return number if number.is_finite() else normalize_name(value)


def _no_match(
    place: Path, wanted: SplitSettings, splits: Mapping[Path, SplitSettings]
) -> FedpipeError:
    if not splits:
        return FedpipeError(
            f"there is no split in {place}. Give a results folder or the path of a seed-N.h5; "
            "`fedpipe build` makes them."
        )
    known = {normalize_name(key): key for key in _setting_keys(splits)}
    strange = [key for key in wanted if normalize_name(key) not in known]
    hint = f": {unknown_name('key', strange[0], sorted(known.values()))}" if strange else "."

    def misses(path: Path) -> int:
        return sum(not _matches(splits[path], {key: value}) for key, value in wanted.items())

    nearest = {path: splits[path] for path in sorted(splits, key=misses)}
    return FedpipeError(
        f"no split in {place} matches {_keys(wanted)}{hint} Add it to the config and build, or "
        f"choose among these:\n{_listing(nearest, wanted)}"
    )


def _listing(splits: Mapping[Path, SplitSettings], asked: Iterable[str] = ()) -> str:
    """A line for each split, with the keys that were asked about or that differ between them."""
    first = next(iter(splits.values()))
    keys = _setting_keys(splits)
    shown = {"dataset", "partition", "seed", *asked}
    shown |= {key for key in keys if any(p.get(key) != first.get(key) for p in splits.values())}
    lines = [
        f"  {_keys({key: params[key] for key in sorted(shown & params.keys())})}  ({path})"
        for path, params in list(splits.items())[:_LISTED]
    ]
    if len(splits) > _LISTED:
        lines.append(f"  and {len(splits) - _LISTED:,} more")
    return "\n".join(lines)


def _setting_keys(splits: Mapping[Path, SplitSettings]) -> set[str]:
    return {key for params in splits.values() for key in params}


def _keys(settings: SplitSettings) -> str:
    return ", ".join(f"{key}={value!r}" for key, value in settings.items())
