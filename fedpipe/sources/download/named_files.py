"""Noticing a change to the files that a source's rows name, such as a table's images.

There may be millions, so their paths are listed beside the artifact, which holds only two hashes.
"""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from fedpipe.sources.download.receipt import contents_sha256, stamp_of
from fedpipe.store.atomic import read_json, write_json

_KEY = "named_files"


def record_named_files(artifact: Path, paths: Collection[str]) -> dict[str, Any]:
    """List `paths` beside `artifact`, and return the entry for its `info`."""
    if not paths:
        return {}
    write_json(_listing(artifact), listed := sorted(paths))
    files = _present(listed)
    return {_KEY: {"stamp": stamp_of(files), "sha256": contents_sha256(files)}}


def named_files_changed(artifact: Path, info: Mapping[str, Any]) -> bool:
    """Like a source, the files may all be deleted once the artifact is built."""
    if _KEY not in info or not _listing(artifact).exists():
        return False
    files, recorded = _present(read_json(_listing(artifact))), info[_KEY]
    if not files or stamp_of(files) == recorded["stamp"]:
        return False
    return contents_sha256(files) != recorded["sha256"]


def _listing(artifact: Path) -> Path:
    return artifact.with_name(f"{_KEY}.json")


def _present(paths: list[str]) -> list[tuple[str, str]]:
    return [(str(n), path) for n, path in enumerate(paths) if os.path.isfile(path)]  # noqa: PTH113
