"""Reads and writes manifest.json, the list of a build's files, for publishing and verifying."""

import platform
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from fedpipe.store.sealed_json import read_sealed, write_sealed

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
    versions = {"python": platform.python_version(), **installed}
    write_sealed(path, "manifest", {"versions": versions, "params": params, "artifacts": artifacts})


def read_manifest(path: Path) -> dict[str, Any]:
    """Return the manifest's contents, as the current format version has them."""
    manifest = read_sealed(path, "manifest")
    if manifest["format_version"] == 1:
        params = manifest["params"]
        runs = [entry["path"] for entry in manifest["artifacts"] if entry["stage"] == "run"]
        labels = dict.fromkeys([*runs, *params.get("missing", ())]) | params.pop("labels", {})
        tables = params.get("labels_by_table", [["", labels]])
        params["labels_by_table"] = [[name, list(runs.items())] for name, runs in tables]
    return manifest
