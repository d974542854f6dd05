"""Turns a catalog name or a config's `source` into verified files on this machine."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit
from urllib.request import url2pathname

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.sources import catalog
from fedpipe.sources.catalog import CatalogFile, FileVariant
from fedpipe.sources.download.cache import DownloadFolder, Location
from fedpipe.sources.download.hub import HubFetcher, Wanted
from fedpipe.sources.download.receipt import Receipt, ReceiptEntry
from fedpipe.sources.download.urls import url_key, without_secrets
from fedpipe.sources.hub_location import on_hub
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
    subset: str | None = None,
    wanted: Wanted = "files",
) -> Receipt:
    """Get the files that `source` lists by part, or else the catalog's files for `name`.

    Return a receipt with their paths and checksums. If `sha256` is not empty, it replaces the
    catalog's checksums, and each file must match one of its entries. `subset` and `wanted` choose
    among the files of a dataset on the Hub.
    """
    if not re.fullmatch(r"[^./\\\0][^/\\\0]*", name):
        raise FedpipeError(f"{name!r} cannot name a folder of downloads. Choose a plain name.")
    checksums = tuple(checksum.strip().lower().removeprefix("sha256:") for checksum in sha256)
    fetcher = _Fetcher(
        name, DownloadFolder(downloads / name), [_path_or_url(entry) for entry in mirrors], offline
    )
    hub = HubFetcher(subset, wanted, offline)
    items: dict[str, list[ReceiptEntry]] = {}
    if source is not None:
        for part, location in [(key, place) for key in source for place in source[key]]:
            if not on_hub(location):
                items.setdefault(part, []).append(fetcher.user_file(location, checksums))
                continue
            for found, paths in hub.fetch(location, part).items():
                items.setdefault(found, []).extend(_local(path, checksums) for path in paths)
    elif name in catalog.FILES:
        items = {WHOLE: [fetcher.catalog_file(file, checksums) for file in catalog.FILES[name]]}
    else:
        raise unknown_name("catalog entry", name, catalog.FILES)
    receipt = Receipt(items, commit=hub.commit)
    for file in receipt.summary():
        if not file["pinned"]:
            level = logging.WARNING if source is None else logging.INFO
            message = "%s: no checksum is pinned for %s; recorded its sha256, %s"
            log.log(level, message, name, file["name"], file["sha256"])
    return receipt


@dataclass(frozen=True)
class _Fetcher:
    """Gets one dataset's files: from disk if they are there, else from mirrors, else from URLs."""

    name: str
    cache: DownloadFolder
    mirrors: Sequence[Path | str]
    offline: bool

    def catalog_file(self, file: CatalogFile, checksums: tuple[str, ...]) -> ReceiptEntry:
        variants = [replace(variant, sha256=checksums or variant.sha256) for variant in file]
        folder = self.cache.folder
        # The last two are where torchvision keeps MNIST and CIFAR under its root.
        folders = folder, folder / "raw", folder.parent
        mirrors = [*self.mirrors, *catalog.SYSTEM_FOLDERS.get(self.name, ())]
        return self._get(variants, self.cache, folders, mirrors)

    def user_file(self, location: str, checksums: tuple[str, ...]) -> ReceiptEntry:
        target = _path_or_url(location)
        if isinstance(target, Path):
            return _local(target, checksums)
        variant = FileVariant(_file_name(target), checksums, (target,))
        if item := self._find_on_disk([variant] if checksums else [], [self.cache.folder]):
            return item
        if self.cache.origin(variant.name) in (None, url_key(target)):
            return self._get([variant], self.cache, [self.cache.folder], self.mirrors)
        # Another URL with the same file name was fetched first. In a mirror, only a checksum
        # can distinguish the two files.
        subfolder = DownloadFolder(self.cache.folder / url_key(target))
        return self._get(
            [variant], subfolder, [subfolder.folder], self.mirrors if checksums else []
        )

    def _get(
        self,
        variants: Sequence[FileVariant],
        cache: DownloadFolder,
        folders: Sequence[Path],
        mirrors: Sequence[Path | str],
    ) -> ReceiptEntry:
        # Checked before locking, so that a complete folder may be read-only.
        if item := self._find_on_disk(variants, folders):
            return item
        with cache.locked():
            if item := self._find_on_disk(variants, folders):  # another build may have been quicker
                return item
            for variant in variants:
                if (path := cache.folder / variant.name).exists():
                    raise FedpipeError(
                        f"{_mismatch(ReceiptEntry.measure(path, ()), variant.sha256)} It was "
                        "left as it is. Move it away to download it again; or, to use it, name it "
                        "as `source`."
                    )
            locations = self._locations(variants, mirrors)
            return cache.obtain(locations, url_key(variants[0].urls[0]), self._advice(variants[0]))

    @staticmethod
    def _find_on_disk(
        variants: Sequence[FileVariant], folders: Sequence[Path]
    ) -> ReceiptEntry | None:
        for variant in variants:
            for path in (folder / variant.name for folder in folders):
                if path.is_file():
                    item = ReceiptEntry.measure(path, variant.sha256)
                    if item.pinned or not variant.sha256:
                        return item
        return None

    def _locations(
        self, variants: Sequence[FileVariant], mirrors: Iterable[Path | str]
    ) -> Iterator[Location]:
        for mirror in mirrors:
            for variant in variants:
                yield from ((place, variant) for place in self._in_mirror(mirror, variant.name))
        if not self.offline:
            yield from ((url, variant) for variant in variants for url in variant.urls)

    def _in_mirror(self, mirror: Path | str, file: str) -> Sequence[Path | str]:
        if isinstance(mirror, Path):
            return mirror / self.name / file, mirror / file, mirror / self.name / "raw" / file
        base = mirror.rstrip("/")
        return f"{base}/{quote(self.name)}/{quote(file)}", f"{base}/{quote(file)}"

    def _advice(self, variant: FileVariant) -> str:
        cause = ", and `offline` is set" if self.offline else ""
        return (
            f"{self.name}: cannot get {variant.name}{cause}. Put it in {self.cache.folder} (it "
            f"comes from {without_secrets(variant.urls[0])}), add a folder or URL that has it "
            "to `mirrors`, or name a copy as `source`."
        )


def _path_or_url(location: str) -> Path | str:
    """Return a Path for a local location, and a string for an http or https URL."""
    if location.startswith("demo:"):
        return _DEMO / location.removeprefix("demo:")
    scheme, is_url, _ = location.strip().partition("://")
    if not is_url:
        return Path(location).expanduser()
    try:
        url = urlsplit(location.strip())
    except ValueError as error:
        raise FedpipeError(f"{without_secrets(location)} is not a valid URL.") from error
    if url.scheme == "file":
        return Path(url2pathname(url.path))
    if url.scheme not in ("http", "https"):
        raise FedpipeError(
            f"cannot download {without_secrets(location)}: only http and https, and hf://, are "
            f"supported, not {scheme}. Copy the file here and give its path."
        )
    return location.strip()


def _file_name(url: str) -> str:
    """Return a safe name from a URL's last segment: never a hidden file or another folder."""
    last = unquote(urlsplit(url).path.rstrip("/").rpartition("/")[2])
    return re.sub(r"[^\w.+ -]", "_", last)[-60:].lstrip(". ") or "download"


def _local(path: Path, checksums: Sequence[str]) -> ReceiptEntry:
    if not (path.is_file() or path.is_dir()):
        start = "" if path.is_absolute() else f" Relative paths start at {Path.cwd()}."
        raise FedpipeError(f"`source` {path} does not exist, or is not a file or folder.{start}")
    item = ReceiptEntry.measure(path, checksums)
    if checksums and not item.pinned:
        raise FedpipeError(f"{_mismatch(item, checksums)} Restore it, or correct `sha256`.")
    return item


def _mismatch(item: ReceiptEntry, checksums: Sequence[str]) -> str:
    return f"{item.path} has the sha256 checksum {item.sha256}, not {' or '.join(checksums)}."
