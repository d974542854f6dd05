"""From a catalog name or a config's `source` to checked files on this machine."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit
from urllib.request import url2pathname

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.sources import catalog
from fedpipe.sources.catalog import CatalogFile, Edition
from fedpipe.sources.download.cache import Offer, Shelf, shown, url_key
from fedpipe.sources.download.receipt import Item, Receipt
from fedpipe.sources.raw import WHOLE

log = logging.getLogger(__name__)

_DEMO = Path(__file__).parents[2] / "demo"


def fetch(
    name: str,
    source: Mapping[str, Sequence[str]] | None,
    sha256: Sequence[str],
    *,
    downloads: Path,
    mirrors: Sequence[str],
    offline: bool,
) -> Receipt:
    """The catalog's files for `name`, or else those that `source` lists by part.

    Each file must match one of `sha256`, if any is given; it then replaces the catalog's pins.
    """
    if not re.fullmatch(r"[^./\\\0][^/\\\0]*", name):
        raise FedpipeError(f"{name!r} cannot name a folder of downloads. Choose a plain name.")
    pins = tuple(pin.strip().lower().removeprefix("sha256:") for pin in sha256)
    search = _Search(name, Shelf(downloads / name), [_place(one) for one in mirrors], offline)
    if source is not None:
        items = {part: [search.own(one, pins) for one in source[part]] for part in source}
    elif name in catalog.FILES:
        items = {WHOLE: [search.listed(file, pins) for file in catalog.FILES[name]]}
    else:
        raise unknown_name("catalog entry", name, catalog.FILES)
    receipt = Receipt(items)
    for file in receipt.summary():
        if not file["pinned"]:
            level = logging.WARNING if source is None else logging.INFO
            message = "%s: no checksum is pinned for %s; recorded its sha256, %s"
            log.log(level, message, name, file["name"], file["sha256"])
    return receipt


@dataclass(frozen=True)
class _Search:
    name: str
    shelf: Shelf
    mirrors: Sequence[Path | str]
    offline: bool

    def listed(self, file: CatalogFile, pins: tuple[str, ...]) -> Item:
        editions = [replace(edition, sha256=pins or edition.sha256) for edition in file]
        folder = self.shelf.folder
        # The last two are where torchvision keeps MNIST and CIFAR under its root.
        folders = folder, folder / "raw", folder.parent
        mirrors = [*self.mirrors, *catalog.SYSTEM_FOLDERS.get(self.name, ())]
        return self._get(editions, self.shelf, folders, mirrors)

    def own(self, location: str, pins: tuple[str, ...]) -> Item:
        place = _place(location)
        if isinstance(place, Path):
            return _local(place, pins)
        edition = Edition(_file_name(place), pins, (place,))
        if item := self._present([edition] if pins else [], [self.shelf.folder]):
            return item
        if self.shelf.origin(edition.name) in (None, url_key(place)):
            return self._get([edition], self.shelf, [self.shelf.folder], self.mirrors)
        # Another URL with the same last piece came first. Only a pin tells them apart in a mirror.
        aside = Shelf(self.shelf.folder / url_key(place))
        return self._get([edition], aside, [aside.folder], self.mirrors if pins else [])

    def _get(
        self,
        editions: Sequence[Edition],
        shelf: Shelf,
        folders: Sequence[Path],
        mirrors: Sequence[Path | str],
    ) -> Item:
        # Before the lock, so that a complete folder may be read-only.
        if item := self._present(editions, folders):
            return item
        with shelf.locked():
            if item := self._present(editions, folders):  # another build may have been quicker
                return item
            for edition in editions:
                if (path := shelf.folder / edition.name).exists():
                    raise FedpipeError(
                        f"{_mismatch(Item.measure(path, ()), edition.sha256)} It was left as it "
                        "is. Move it away to download afresh; or, to use it, name it as `source`."
                    )
            offers = list(self._offers(editions, mirrors))
            return shelf.obtain(offers, url_key(editions[0].urls[0]), self._remedy(editions[0]))

    @staticmethod
    def _present(editions: Sequence[Edition], folders: Sequence[Path]) -> Item | None:
        for edition in editions:
            for path in (folder / edition.name for folder in folders):
                if path.is_file():
                    item = Item.measure(path, edition.sha256)
                    if item.pinned or not edition.sha256:
                        return item
        return None

    def _offers(
        self, editions: Sequence[Edition], mirrors: Iterable[Path | str]
    ) -> Iterator[Offer]:
        for mirror in mirrors:
            for edition in editions:
                for place in self._in_mirror(mirror, edition.name):
                    yield Offer(place, edition.name, edition.sha256)
        if not self.offline:
            for edition in editions:
                yield from (Offer(url, edition.name, edition.sha256) for url in edition.urls)

    def _in_mirror(self, mirror: Path | str, file: str) -> Sequence[Path | str]:
        if isinstance(mirror, Path):
            return mirror / self.name / file, mirror / file, mirror / self.name / "raw" / file
        base = mirror.rstrip("/")
        return f"{base}/{quote(self.name)}/{quote(file)}", f"{base}/{quote(file)}"

    def _remedy(self, edition: Edition) -> str:
        cause = ", and `offline` is set" if self.offline else ""
        return (
            f"{self.name}: cannot get {edition.name}{cause}. Put it in {self.shelf.folder} (it "
            f"comes from {shown(edition.urls[0])}), add a place that has it to `mirrors`, or "
            "name a copy as `source`."
        )


def _place(location: str) -> Path | str:
    """A path, or a URL as text."""
    if location.startswith("demo:"):
        return _DEMO / location.removeprefix("demo:")
    scheme, is_url, _ = location.strip().partition("://")
    if not is_url:
        return Path(location).expanduser()
    try:
        url = urlsplit(location.strip())
    except ValueError as error:
        raise FedpipeError(f"{shown(location)} is not a valid URL: {error}.") from error
    if url.scheme == "file":
        return Path(url2pathname(url.path))
    if url.scheme not in ("http", "https"):
        raise FedpipeError(
            f"cannot download {shown(location)}: only http and https are supported, not {scheme}. "
            "Copy the file here and give its path."
        )
    return location.strip()


def _file_name(url: str) -> str:
    """The URL's last piece, made safe: it can neither leave the folder nor hide in it."""
    last = unquote(urlsplit(url).path.rstrip("/").rpartition("/")[2])
    return re.sub(r"[^\w.+ -]", "_", last)[-60:].lstrip(". ") or "download"


def _local(path: Path, pins: Sequence[str]) -> Item:
    if not (path.is_file() or path.is_dir()):
        start = "" if path.is_absolute() else f" Relative paths start at {Path.cwd()}."
        raise FedpipeError(f"`source` {path} does not exist, or is no file or folder.{start}")
    item = Item.measure(path, pins)
    if pins and not item.pinned:
        raise FedpipeError(f"{_mismatch(item, pins)} Restore it, or correct `sha256`.")
    return item


def _mismatch(item: Item, pins: Sequence[str]) -> str:
    return f"{item.path} has the sha256 checksum {item.sha256}, not {' or '.join(pins)}."
