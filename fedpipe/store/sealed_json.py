"""JSON files that hold their format, its version and a digest of their own contents."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.store.artifact import NewerFormatError
from fedpipe.store.atomic import read_json, write_json
from fedpipe.store.digest import json_digest

# How the names end of a search's record, and of the record of which run a build chose.
SEARCH, CHOICE = TUNING = ".search.json", ".choice.json"
_VERSIONS = {"manifest": 2, "search": 1, "choice": 1}


def write_sealed(path: Path, kind: str, contents: Mapping[str, Any]) -> None:
    contents = {"format": f"fedpipe-{kind}", "format_version": _VERSIONS[kind], **contents}
    write_json(path, contents | {"digest": json_digest(contents)})


def read_sealed(path: Path, kind: str) -> dict[str, Any]:
    """Return the file's contents, after checking its format, digest and version."""
    stored = read_json(path)
    if not isinstance(stored, dict) or stored.get("format") != f"fedpipe-{kind}":
        raise FedpipeError(f"{path} is not a {kind} that fedpipe wrote, or is damaged.")
    if stored.get("digest") != json_digest({k: v for k, v in stored.items() if k != "digest"}):
        raise FedpipeError(f"{path} is damaged or was edited: it does not match its digest.")
    if stored["format_version"] > _VERSIONS[kind]:
        raise NewerFormatError(f"{path} was written by a newer fedpipe. Upgrade fedpipe.")
    return stored


def tuning_kind(path: Path) -> str:
    """Return `search` or `choice`, for a file whose name ends in one of `TUNING`."""
    return path.name.split(".")[-2]
