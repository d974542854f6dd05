"""Gets the files of `hf://` locations into the Hub's cache, through huggingface_hub."""

import fnmatch
import glob
import logging
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Literal

from fedpipe.errors import FedpipeError, error_context
from fedpipe.sources.archives.signatures import IMAGE_SUFFIXES
from fedpipe.sources.download.hub_calls import download_snapshot, explain_hub_errors
from fedpipe.sources.download.hub_splits import (
    CONVERTED,
    UNNAMED,
    Splits,
    card_subsets,
    matching,
    part_of_split,
    splits_by_name,
    subset_splits,
    tables_among,
)
from fedpipe.sources.hub_location import HubLocation
from fedpipe.sources.raw import WHOLE

log = logging.getLogger(__name__)

# What a reader needs: the tables of the splits; those and the images that they may name; or a
# file or folder as it is.
Wanted = Literal["tables", "images", "files"]

_CARD = "README.md"
_MAX_CARD_CHARACTERS = 4 << 20


@dataclass(frozen=True)
class _Snapshot:
    """A repository at one commit."""

    folder: Path  # in the Hub's cache, named after the commit
    files: list[str]  # all but the hidden ones, whether fetched or not

    def splits(self, subset: str | None) -> Splits:
        card = ""
        if _CARD in self.files:
            with (self.folder / _CARD).open(encoding="utf-8-sig", errors="replace") as file:
                card = file.read(_MAX_CARD_CHARACTERS)
        return subset_splits(self.files, card_subsets(card), subset)

    def has_only_some_images(self, tables: Sequence[str]) -> bool:
        """Return whether the cache has some, but not all, of the images that `tables` may name."""
        patterns = _images_beside(tables, self.files)
        images = (name for pattern in patterns for name in fnmatch.filter(self.files, pattern))
        return len({(self.folder / name).exists() for name in images}) > 1


@dataclass
class HubFetcher:
    """Gets one source's locations. Each revision is resolved to a commit once."""

    subset: str | None
    wanted: Wanted
    offline: bool
    _snapshots: dict[tuple[str, str | None], _Snapshot] = field(default_factory=dict)

    @property
    def commit(self) -> str | None:
        """The commit that was read; with several, all of them with spaces between."""
        commits = dict.fromkeys(snapshot.folder.name for snapshot in self._snapshots.values())
        return " ".join(commits) or None

    def fetch(self, location: str, part: str) -> dict[str, list[Path]]:
        """Return the location's files by part. It is listed under `part`, which may be WHOLE."""
        place = HubLocation.parse(location)
        with error_context(f"cannot get {location}"):
            snapshot = self.snapshot(place)
            if self.wanted == "files":
                names, patterns = _as_they_are(snapshot, place.path)
                parts = {part: names}
            else:
                parts = self.tables(snapshot, place, part)
                names = [name for group in parts.values() for name in group]
                patterns = list(map(glob.escape, names))
                if self.wanted == "images":
                    patterns += _images_beside(names, snapshot.files)
            commit = snapshot.folder.name
            download_snapshot("dataset", place.repository, commit, patterns, self.offline)
        return {part: [snapshot.folder / name for name in parts[part]] for part in parts}

    def tables(self, snapshot: _Snapshot, place: HubLocation, part: str) -> dict[str, list[str]]:
        parts = _by_part(self._splits(snapshot, place.path, part), part, place)
        for found in filter(None, map(CONVERTED.fullmatch, chain(*parts.values()))):
            if found["partial"] and "partial" not in place.path:
                raise FedpipeError(
                    f"the Hub has converted only the start of its split {found['split']!r}. Fetch "
                    "the dataset's own files; or, to use that start, end `source` with "
                    f"/{posixpath.dirname(found[0])}."
                )
        return parts

    def _splits(self, snapshot: _Snapshot, path: str, part: str) -> Splits:
        """Return the splits that `path` names: all, one, or those of a file, folder or pattern."""
        if not path:
            return snapshot.splits(self.subset)
        files = snapshot.files
        if self.subset:
            files = [file for group in snapshot.splits(self.subset).values() for file in group]
        if inside := [file for file in files if file.startswith(f"{path}/")]:
            return splits_by_name(inside, f"{path}/")
        if named := [path] if path in files else tables_among(matching(files, path), or_any=True):
            is_divided = part == WHOLE and tables_among(named)
            return (
                splits_by_name(named, f"{posixpath.dirname(path)}/")
                if is_divided
                else {path: named}
            )
        splits = {} if set(path) & set("/*") else snapshot.splits(self.subset)
        for split in sorted(splits, key=lambda split: split != path):
            if (part_of_split(split) or split) == (part_of_split(path) or path):
                return {split: splits[split]}
        raise _no_such_path(path, [*splits, *files])

    def snapshot(self, place: HubLocation) -> _Snapshot:
        from huggingface_hub import get_cached_repo_tree

        if (key := (place.repository, place.revision)) not in self._snapshots:
            folder = download_snapshot("dataset", *key, [_CARD], self.offline)
            with explain_hub_errors("dataset", place.repository, self.offline):
                # Every download caches the whole listing, so a shard is missed offline too.
                tree = get_cached_repo_tree(key[0], repo_type="dataset", revision=folder.name)
            files = sorted(file.path for file in tree if "/." not in f"/{file.path}")
            self._snapshots[key] = _Snapshot(folder, files)
        return self._snapshots[key]


def _by_part(splits: Splits, part: str, place: HubLocation) -> dict[str, list[str]]:
    """Return the files of `part`, or under WHOLE those of every split that is a part."""
    if not any(splits.values()):
        raise FedpipeError(
            "it holds no table. For other files, set `format`. If a script builds the dataset, "
            "the Hub may have its tables at the revision @refs/convert/parquet."
        )
    if list(splits) == [UNNAMED]:  # such as an archive, whose files may name their parts
        return {part: splits[UNNAMED]}
    needed = "train" if part == WHOLE else part
    # A lone split is any part that the user asks for by its path, but never by chance the test.
    takes_any = len(splits) == 1 and bool(place.path or needed == "train")
    parts: dict[str, list[str]] = {}
    for split, files in splits.items():
        name = needed if takes_any else part_of_split(split)
        if name and part in (name, WHOLE):
            if not files:
                raise FedpipeError(f"no file matches the split {split!r} of its card.")
            parts.setdefault(name, []).extend(files)
    if needed not in parts:
        raise FedpipeError(
            f"it has no {needed} split, only {', '.join(splits)}. Name the split or the files of "
            f"each part, as in `source: {{{needed}: hf://datasets/org/name/SPLIT}}`."
        )
    others = [files[0] for split, files in splits.items() if files and not part_of_split(split)]
    if part == WHOLE and len(splits) > 1 and others:
        log.warning("%s: files of no part were left out: %s", place.repository, ", ".join(others))
    return parts


def _as_they_are(snapshot: _Snapshot, path: str) -> tuple[list[str], list[str]]:
    """Return the folder or the files that `path` names, and the patterns that fetch them."""
    prefix = f"{path}/" if path else ""
    if any(file.startswith(prefix) for file in snapshot.files):
        return [path], [f"{glob.escape(prefix)}*"]
    if not (names := [path] if path in snapshot.files else matching(snapshot.files, path)):
        raise _no_such_path(path, snapshot.files)
    return names, list(map(glob.escape, names))


def _images_beside(tables: Sequence[str], files: Sequence[str]) -> list[str]:
    """Return patterns for the images below tables that name their images and do not hold them."""
    folders = {
        posixpath.join(posixpath.dirname(table), "")
        for table in tables
        if not table.endswith((".parquet", ".arrow")) or table.endswith("metadata.parquet")
    }
    suffixes = {posixpath.splitext(one)[1] for one in files if one.lower().endswith(IMAGE_SUFFIXES)}
    return [f"{glob.escape(folder)}*{suffix}" for folder in folders for suffix in suffixes]


def _no_such_path(path: str, names: Sequence[str]) -> FedpipeError:
    more = ", ..." if len(names) > 12 else ""
    return FedpipeError(
        f"it has no file, folder or split {path!r}. It has {', '.join(names[:12])}{more}."
    )
