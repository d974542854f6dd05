"""Finds a split file by the settings that are stored in the file."""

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
from fedpipe.store.run import RECORD, RunFolder
from fedpipe.store.split import UNSTORED_DEFAULTS, SplitFile, split_settings

log = logging.getLogger(__name__)

# Relative to a results folder, a dataset's folder, its splits/ and one setting's folder.
_PATTERNS = ("*/splits/*/seed-*.h5", "splits/*/seed-*.h5", "*/seed-*.h5", "seed-*.h5")
_MAX_LISTED = 30

SplitSettings = Mapping[str, Any]


def find_split(location: Path, query: SplitSettings) -> SplitFile:
    """Open the split that matches `query`: the file `location`, or the only match in a folder."""
    if (location / RECORD).is_file() and (run := location.resolve()).match("runs/*/*/seed-*"):
        location = RunFolder(run).split_path
    if not location.is_dir():
        split = SplitFile(location)
        if not _matches(settings := {**UNSTORED_DEFAULTS, **split.settings}, query):
            raise _no_match_error(location, query, {location: settings})
        return split
    if not (found := matching_splits(location, query)):
        # Open every split: a file may have been renamed, and the error lists all splits anyway.
        all_splits = _read_settings(_splits_in(location))
        if not (found := _matching(all_splits, query)):
            raise _no_match_error(location, query, all_splits)
    if len(found) > 1:
        keys = _format_settings(query) or "when no key is given"
        raise FedpipeError(
            f"{len(found)} splits in {location} match {keys}. "
            f"Add the keys that tell them apart, or give a path:\n{_format_splits(found)}"
        )
    return SplitFile(*found)


def matching_splits(folder: Path, query: SplitSettings) -> dict[Path, SplitSettings]:
    """Return the path and the full settings of each split under `folder` that matches `query`."""
    candidates = (path for path in _splits_in(folder) if _path_could_match(path, query))
    return _matching(_read_settings(candidates), query)


def _splits_in(folder: Path) -> list[Path]:
    return sorted(path for pattern in _PATTERNS for path in folder.glob(pattern))


def _path_could_match(path: Path, query: SplitSettings) -> bool:
    """Compare the dataset and seed in the path alone, so that most files need not be opened."""
    folder = path.absolute().parent.parent.parent
    from_path = {"dataset": folder.name, "seed": path.stem.removeprefix("seed-")}
    return _matches(from_path, {key: query[key] for key in from_path if key in query})


def _read_settings(paths: Iterable[Path]) -> dict[Path, SplitSettings]:
    splits: dict[Path, SplitSettings] = {}
    for path in paths:
        try:
            # Several times quicker than a SplitFile. HDF5 takes no lock on a Python file object.
            with path.open("rb") as raw, h5py.File(raw, "r") as file:
                params, info = (json.loads(file.attrs[key]) for key in ("params", "info"))
                splits[path] = {**UNSTORED_DEFAULTS, **split_settings(params, info)}
        except (OSError, KeyError, ValueError, RuntimeError) as error:
            log.warning("Skipping %s, which cannot be read: %s", path, error)
    return splits


def _matching(
    splits: Mapping[Path, SplitSettings], query: SplitSettings
) -> dict[Path, SplitSettings]:
    found = {path: params for path, params in splits.items() if _matches(params, query)}
    # Datasets named `snli-a` and `SNLI_A` can exist side by side.
    exact = {path: p for path, p in found.items() if p.get("dataset") == query.get("dataset")}
    return exact or found


def _matches(params: SplitSettings, query: SplitSettings) -> bool:
    stored = {normalize_name(key): value for key, value in params.items()}
    return all(
        _normalize_value(stored.get(normalize_name(key))) == _normalize_value(value)
        for key, value in query.items()
    )


def _normalize_value(value: Any) -> Any:
    """Return one form for all spellings of a value: 0.5 and "0.50", or "MNIST" and "mnist"."""
    if isinstance(value, str) and "," in value:
        value = value.split(",")
    if isinstance(value, list | tuple | np.ndarray):
        return [_normalize_value(item) for item in value]
    try:
        number = Decimal(int(value) if isinstance(value, bool) else str(value))
    except InvalidOperation:
        return {"true": 1, "false": 0}.get(normalize_name(value), normalize_name(value))
    return number if number.is_finite() else normalize_name(value)


def _no_match_error(
    location: Path, query: SplitSettings, splits: Mapping[Path, SplitSettings]
) -> FedpipeError:
    if not splits:
        return FedpipeError(
            f"there is no split in {location}. Give a results folder or the path of a seed-N.h5; "
            "`fedpipe build` makes them."
        )
    known = {normalize_name(key): key for key in _setting_keys(splits)}
    unknown = [key for key in query if normalize_name(key) not in known]
    hint = f": {unknown_name('key', unknown[0], sorted(known.values()))}" if unknown else "."

    def mismatches(path: Path) -> int:
        return sum(not _matches(splits[path], {key: value}) for key, value in query.items())

    nearest = {path: splits[path] for path in sorted(splits, key=mismatches)}
    return FedpipeError(
        f"no split in {location} matches {_format_settings(query)}{hint} Add the split to the "
        f"config and build, or choose among these:\n{_format_splits(nearest, query)}"
    )


def _format_splits(splits: Mapping[Path, SplitSettings], queried_keys: Iterable[str] = ()) -> str:
    """Return a line for each split, with the keys that were queried or that differ among splits."""
    first = next(iter(splits.values()))
    keys = _setting_keys(splits)
    shown = {"dataset", "partition", "seed", *queried_keys}
    shown |= {key for key in keys if any(p.get(key) != first.get(key) for p in splits.values())}
    lines = []
    for path, params in list(splits.items())[:_MAX_LISTED]:
        settings = {key: params[key] for key in sorted(shown & params.keys())}
        lines.append(f"  {_format_settings(settings)}  ({path})")
    if len(splits) > _MAX_LISTED:
        lines.append(f"  and {len(splits) - _MAX_LISTED:,} more")
    return "\n".join(lines)


def _setting_keys(splits: Mapping[Path, SplitSettings]) -> set[str]:
    return {key for params in splits.values() for key in params}


def _format_settings(settings: SplitSettings) -> str:
    return ", ".join(f"{key}={value!r}" for key, value in settings.items())
