"""Manages a dataset's folder under `downloads`, which several builds and users may share."""

import logging
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.members import file_member
from fedpipe.sources.catalog import FileVariant
from fedpipe.sources.download.http import PartialFile, Unavailable, Unreachable, download_url
from fedpipe.sources.download.receipt import ReceiptEntry
from fedpipe.sources.download.urls import url_key, without_secrets
from fedpipe.store.atomic import write_text
from fedpipe.store.digest import file_sha256
from fedpipe.store.locks import folder_lock

log = logging.getLogger(__name__)


# A path or a URL, and the variant of a file that it may have.
Location = tuple[Path | str, FileVariant]


@dataclass
class DownloadFolder:
    """A folder to which files are only added, and only once they are complete and verified."""

    folder: Path
    _unique_suffix: str = ""  # of temporary files' names, where the file system has no locks
    _unreachable: dict[str, str] = field(default_factory=dict)  # error messages, by host

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder. Where the file system has no locks, use unique temporary names."""
        try:
            with folder_lock(self.folder) as has_lock:
                if not has_lock:
                    self._unique_suffix = f".{secrets.token_hex(4)}"
                yield
        except OSError as error:
            raise FedpipeError(
                f"cannot write to {self.folder}: {error.strerror}. Check the folder's free space "
                "and permissions, or set `downloads` to another."
            ) from error

    def origin(self, name: str) -> str | None:
        """Return the `url_key` of the URL that a file was fetched for; None for a user's own."""
        file = self._origin_file(name)
        return file.read_text("utf-8") if file.exists() and (self.folder / name).exists() else None

    def obtain(self, locations: Iterable[Location], origin: str, advice: str) -> ReceiptEntry:
        """Add the file from the first location that has a valid copy. Call this while `locked`.

        `origin` is recorded beside the file. `advice` starts the error if every location fails.
        """
        failures = []
        for place, variant in locations:
            try:
                self._copy_or_download(place, variant, origin)
            except Unavailable as error:
                failures.append(f"\n  {without_secrets(place)}: {error}")
            else:
                log.info("%s: from %s", variant.name, without_secrets(place))
                return ReceiptEntry.measure(self.folder / variant.name, variant.sha256)
        raise FedpipeError(f"{advice}{' Tried:' if failures else ''}{''.join(failures)}")

    def _copy_or_download(self, place: Path | str, variant: FileVariant, origin: str) -> None:
        # One partial file for each location, because mirrors do not always hold the same bytes.
        partial = PartialFile(self.folder / f".{url_key(str(place))}{self._unique_suffix}.part")
        if not os.access(partial.path, os.W_OK):  # left by another user
            partial.discard()
        try:
            if isinstance(place, Path):
                _copy(place, partial, variant.sha256)
            else:
                self._download(place, partial, variant)
            with partial.path.open("rb") as file:
                os.fsync(file.fileno())
            write_text(self._origin_file(variant.name), origin)
            partial.path.replace(self.folder / variant.name)
        finally:
            # An interrupted download is kept for resuming, unless no later build could find it.
            if self._unique_suffix or isinstance(place, Path) or not partial.size:
                partial.discard()

    def _download(self, url: str, partial: PartialFile, variant: FileVariant) -> None:
        host = urlsplit(url).netloc
        if host in self._unreachable:
            raise Unavailable(self._unreachable[host])
        resumed = partial.size > 0
        try:
            download_url(url, partial, variant.name)
        except Unreachable as error:
            self._unreachable[host] = str(error)
            raise
        try:
            _check_checksum(partial.path, variant.sha256)
            if not variant.sha256:
                _check_archive_is_complete(partial.path, variant.name)
        except Unavailable:
            partial.discard()
            if not resumed:
                raise
            self._download(url, partial, variant)  # the earlier run's bytes may be wrong

    def _origin_file(self, name: str) -> Path:
        return self.folder / f".{name}.origin"


def _copy(source: Path, partial: PartialFile, checksums: Sequence[str]) -> None:
    if not (os.access(source, os.R_OK) and source.is_file()):
        raise Unavailable("no such readable file")
    _check_checksum(source, checksums)
    shutil.copyfile(source, partial.path)


def _check_checksum(path: Path, checksums: Sequence[str]) -> None:
    if checksums and (sha256 := file_sha256(path)) not in checksums:
        raise Unavailable(f"its sha256 checksum is {sha256}, not {' or '.join(checksums)}")


def _check_archive_is_complete(path: Path, name: str) -> None:
    """Raise if a zip, gzip or zstd file is truncated.

    Without a checksum, this is the only way to detect a truncation that the server did not report.
    """
    if name.lower().endswith((".zip", ".npz")) and not zipfile.is_zipfile(path):
        raise Unavailable("what arrived is not a whole zip file")
    if name.lower().endswith((".gz", ".tgz", ".zst")):
        try:
            with file_member(name.lower().replace(".tgz", ".gz"), str(path)).open() as stream:
                while stream.read(1 << 20):
                    pass
        except FedpipeError as error:
            raise Unavailable(str(error)) from error
