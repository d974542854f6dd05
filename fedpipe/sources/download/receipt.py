"""The receipt: a JSON file that lists a dataset's source files with their checksums."""

import hashlib
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.decompression import explain_read_errors
from fedpipe.sources.archives.members import walk
from fedpipe.sources.hub_location import HubPaths
from fedpipe.sources.raw import Paths
from fedpipe.store.atomic import read_json, write_json
from fedpipe.store.digest import file_sha256

_FORMAT = "fedpipe-receipt-1"

Files = Sequence[tuple[str, str]]  # a name and a path for each


@dataclass(frozen=True)
class ReceiptEntry:
    """The path, size and checksum of one source file or folder."""

    path: str  # a relative path starts at the working directory, so the project can be moved
    bytes: int
    sha256: str
    pinned: bool
    stamp: str  # a hash of file names, sizes and modification times, which is cheap to recompute

    @classmethod
    def measure(cls, path: Path, checksums: Collection[str]) -> Self:
        """Hash the file or folder at `path`. `pinned` says whether it matches `checksums`.

        A folder's checksum is that of a `sha256sum` listing of its files, sorted by name. A folder
        also matches if each of its files does.
        """
        files = _files(path)
        stamp = stamp_of(files)  # first, so that a change made while hashing is seen later
        digests = [_sha256(file) for _, file in files]
        sha256 = contents_sha256(files, digests) if path.is_dir() else digests[0]
        pinned = sha256 in checksums or (bool(digests) and set(digests) <= set(checksums))
        return cls(str(path), sum(_stat(file).st_size for _, file in files), sha256, pinned, stamp)


@dataclass(frozen=True)
class Receipt:
    """The output of the download stage: the source files of each part."""

    items: Mapping[str, list[ReceiptEntry]]  # by part, or under WHOLE; a model's by file name
    params: Mapping[str, Any] = field(default_factory=dict)
    commit: str | None = None  # of a model or a dataset from the Hub

    @property
    def paths(self) -> Paths:
        paths = {part: [Path(item.path) for item in items] for part, items in self.items.items()}
        return HubPaths(paths) if self.commit else paths

    def summary(self) -> list[dict[str, Any]]:
        """Return what an artifact records of its source files, which leaves out their folders."""
        return [
            {"name": Path(item.path).name}
            | {"bytes": item.bytes, "sha256": item.sha256, "pinned": item.pinned}
            for item in self._all()
        ]

    def missing(self) -> bool:
        """Return whether any listed file or folder no longer exists."""
        return not all(Path(item.path).exists() for item in self._all())

    def changed(self) -> bool:
        """Return whether the contents of any listed path that still exists have changed.

        A path is hashed again only if its sizes, modification times or file names differ, as they
        do after a copy.
        """
        present = ((Path(item.path), item) for item in self._all() if Path(item.path).exists())
        return any(
            stamp_of(_files(path)) != item.stamp
            and ReceiptEntry.measure(path, ()).sha256 != item.sha256
            for path, item in present
        )

    def write(self, path: Path, params: Mapping[str, Any]) -> None:
        items = {part: list(map(asdict, items)) for part, items in self.items.items()}
        commit = {"commit": self.commit} if self.commit else {}
        write_json(path, {"format": _FORMAT, "params": dict(params), **commit, "items": items})

    @classmethod
    def read(cls, path: Path) -> Self:
        match stored := read_json(path):
            case {"format": form, "params": dict(params), "items": dict(parts)} if form == _FORMAT:
                try:
                    items = {part: [ReceiptEntry(**item) for item in parts[part]] for part in parts}
                    return cls(items, params, stored.get("commit"))
                except TypeError:
                    pass
        raise FedpipeError(f"{path} is not a download receipt. Delete it and build again.")

    def _all(self) -> list[ReceiptEntry]:
        return [item for part in sorted(self.items) for item in self.items[part]]


def _files(path: Path) -> Files:
    return sorted(walk(path)) if path.is_dir() else [(path.name, str(path))]


def _stat(file: str) -> os.stat_result:
    with explain_read_errors(file):
        return os.stat(file)  # noqa: PTH116


def _sha256(file: str) -> str:
    with explain_read_errors(file):
        return file_sha256(Path(file))


def contents_sha256(files: Files, digests: Iterable[str] = ()) -> str:
    """Return the SHA-256 of a `sha256sum` listing of `files`, whose `digests` may be known."""
    pairs = zip(files, digests or (_sha256(file) for _, file in files), strict=True)
    return _lines_sha256(f"{digest}  {name}" for (name, _), digest in pairs)


def stamp_of(files: Files) -> str:
    """Return a hash of the files' names, sizes and modification times."""
    stats = ((name, _stat(file)) for name, file in files)
    return _lines_sha256(f"{stat.st_size} {stat.st_mtime_ns} {name}" for name, stat in stats)


def _lines_sha256(lines: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for line in lines:
        digest.update(os.fsencode(line + "\n"))
    return digest.hexdigest()
