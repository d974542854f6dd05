"""Reads and writes manifest.json, the list of a build's files, for publishing and verifying."""

import platform
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.store.artifact import NewerFormatError
from fedpipe.store.atomic import read_json, write_json
from fedpipe.store.digest import json_digest

_FORMAT, _VERSION = "fedpipe-manifest", 1
_PACKAGES = ("fedpipe", "h5py", "numpy", "pillow", "pyarrow", "snakemake", "torch", "torchvision")


def write_manifest(
    path: Path, artifacts: Sequence[Mapping[str, Any]], params: Mapping[str, Any]
) -> None:
    """Write the manifest, with the installed package versions and a digest of its own contents."""
    installed = {
        package.name: package.version
        for name in _PACKAGES
        for package in metadata.distributions(name=name)
    }
    contents = {
        "format": _FORMAT,
        "format_version": _VERSION,
        "versions": {"python": platform.python_version(), **installed},
        "params": params,
        "artifacts": artifacts,
    }
    write_json(path, contents | {"digest": json_digest(contents)})


def read_manifest(path: Path) -> dict[str, Any]:
    """Return the manifest's contents, after checking its format, digest and version."""
    manifest = read_json(path)
    if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
        raise FedpipeError(f"{path} is not a manifest that fedpipe wrote, or is damaged.")
    contents = {key: value for key, value in manifest.items() if key != "digest"}
    if manifest.get("digest") != json_digest(contents):
        raise FedpipeError(f"{path} is damaged or was edited: it does not match its digest.")
    if manifest["format_version"] > _VERSION:
        raise NewerFormatError(f"{path} was written by a newer fedpipe. Upgrade fedpipe.")
    if "labels_by_table" not in (params := manifest["params"]):  # it had one table for a dataset
        runs = [entry["path"] for entry in manifest["artifacts"] if entry["stage"] == "run"]
        labels = dict.fromkeys([*runs, *params.get("missing", ())]) | params.pop("labels", {})
        params["labels_by_table"] = [["", labels]]
    return manifest
