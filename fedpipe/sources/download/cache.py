"""A dataset's folder under `downloads`, which several builds and several people may share."""

import gzip
import hashlib
import logging
import os
import re
import secrets
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.decompression import Guarded
from fedpipe.sources.download.http import Partial, Unavailable, Unreachable, transfer
from fedpipe.sources.download.receipt import Item
from fedpipe.store.atomic import write_text
from fedpipe.store.digest import file_sha256
from fedpipe.store.locks import folder_lock

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Offer:
    """A place that may have a file, and what the file must be."""

    place: Path | str  # a URL, if it is text
    name: str
    pins: Sequence[str]


@dataclass
class Shelf:
    """A folder that only ever gains files: whole ones, which have passed their checks."""

    folder: Path
    _private: str = ""  # part of the temporary names, where no lock keeps other builds away
    _unreachable: dict[str, str] = field(default_factory=dict)  # causes, by host

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            with folder_lock(self.folder) as alone:
                if not alone:
                    self._private = f".{secrets.token_hex(4)}"
                yield
        except OSError as error:
            raise FedpipeError(
                f"cannot write to {self.folder}: {error.strerror}. Check the folder's free space "
                "and permissions, or set `downloads` to another."
            ) from error

    def origin(self, name: str) -> str | None:
        """The `url_key` of the download that a file stands for. None for a user's own file."""
        note = self._origin_note(name)
        return note.read_text("utf-8") if note.exists() and (self.folder / name).exists() else None

    def obtain(self, offers: Sequence[Offer], origin: str, remedy: str) -> Item:
        """The first offer that yields a sound file. Call it while `locked`."""
        failures = []
        for offer in offers:
            try:
                self._bring(offer, origin)
            except Unavailable as error:
                failures.append(f"\n  {shown(offer.place)}: {error}")
            else:
                log.info("%s: from %s", offer.name, shown(offer.place))
                return Item.measure(self.folder / offer.name, offer.pins)
        raise FedpipeError(f"{remedy}{' Tried:' if failures else ''}{''.join(failures)}")

    def _bring(self, offer: Offer, origin: str) -> None:
        # One for each place, because mirrors do not always hold the same bytes.
        partial = Partial(self.folder / f".{url_key(str(offer.place))}{self._private}.part")
        if not os.access(partial.path, os.W_OK):  # a colleague's
            partial.discard()
        try:
            if isinstance(offer.place, Path):
                _copy(offer.place, partial, offer.pins)
            else:
                self._download(offer.place, partial, offer)
            with partial.path.open("rb") as file:
                os.fsync(file.fileno())
            write_text(self._origin_note(offer.name), origin)
            partial.path.replace(self.folder / offer.name)
        finally:
            # What came of a download is kept to resume from, unless no later build can find it.
            if self._private or isinstance(offer.place, Path) or not partial.size:
                partial.discard()

    def _download(self, url: str, partial: Partial, offer: Offer) -> None:
        host = urlsplit(url).netloc
        if host in self._unreachable:
            raise Unavailable(self._unreachable[host])
        resumed = partial.size > 0
        try:
            transfer(url, partial, offer.name)
        except Unreachable as error:
            self._unreachable[host] = str(error)
            raise
        try:
            _check_pins(partial.path, offer.pins)
            if not offer.pins:
                _check_packing(partial.path, offer.name)
        except Unavailable:
            partial.discard()
            if not resumed:
                raise
            self._download(url, partial, offer)  # the fault may lie in the earlier run's bytes

    def _origin_note(self, name: str) -> Path:
        return self.folder / f".{name}.origin"


def url_key(url: str) -> str:
    """Stands for a URL in a shared folder, where its password or token must not show."""
    return hashlib.sha256(os.fsencode(url)).hexdigest()[:16]


def shown(place: Path | str) -> str:
    """For messages and logs: without a password."""
    return re.sub(r"(?<=://)[^/]*@", "", str(place))


def _copy(source: Path, partial: Partial, pins: Sequence[str]) -> None:
    if not (os.access(source, os.R_OK) and source.is_file()):
        raise Unavailable("no such readable file")
    _check_pins(source, pins)
    shutil.copyfile(source, partial.path)


def _check_pins(path: Path, pins: Sequence[str]) -> None:
    if pins and (sha256 := file_sha256(path)) not in pins:
        raise Unavailable(f"its sha256 checksum is {sha256}, not {' or '.join(pins)}")


def _check_packing(path: Path, name: str) -> None:
    """Without a pin, only packed data can show a cut that the server did not own up to."""
    if name.lower().endswith((".zip", ".npz")) and not zipfile.is_zipfile(path):
        raise Unavailable("what arrived is not a whole zip file")
    if name.lower().endswith((".gz", ".tgz")):
        try:
            with gzip.open(path) as packed, Guarded(packed, name, path.stat().st_size) as stream:
                while stream.read(1 << 20):
                    pass
        except FedpipeError as error:
            raise Unavailable(str(error)) from error
