"""The `images` format: a folder for each class, optionally within one for each user or part."""

import logging
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from fedpipe.errors import FedpipeError
from fedpipe.options import Option, Options, describe
from fedpipe.sources.archives.members import Member, is_archive
from fedpipe.sources.archives.signatures import IMAGE_SUFFIXES, first_bytes, refuse_other_format
from fedpipe.sources.formats.dense.row_layout import MAX_IMAGE_SIDE
from fedpipe.sources.formats.dense.tiny_imagenet import ANNOTATIONS, Tree, rearranged
from fedpipe.sources.parts import check_pooling, find_files, part_in_name
from fedpipe.sources.raw import WHOLE, Format, Paths, RawDataset, Rows, never_text
from fedpipe.store.data import PARTS

log = logging.getLogger(__name__)


def _both_sides(sides: list[int]) -> list[int]:
    if len(sides) not in (1, 2):
        raise ValueError(sides)
    return [sides[0], sides[-1]]


_Side = Annotated[int, Field(ge=1, le=MAX_IMAGE_SIDE)]
_ImageSize = Annotated[
    list[_Side],
    BeforeValidator(lambda size: size.lower().replace("x", ",") if isinstance(size, str) else size),
    AfterValidator(_both_sides),
    f"a side or [height, width], each {describe(_Side)}",
]


DECODING_OPTIONS: Options = {
    "size": Option(
        _ImageSize,
        "The stored size. Default: the usual one, up to 256; 64 for large photos of many sizes.",
    ),
    "channels": Option(Literal["1", "3"], "Grey or colour. Default: grey if all images are."),
    "resize": Option(
        Literal["crop", "stretch"],
        "Whether an image of another aspect ratio is cropped at its centre or stretched.",
        "crop",
    ),
}
OPTIONS: Options = {
    "folders": Option(
        Literal["class", "user/class", "class/user", "user"],
        "What the folders above an image stand for. Default: class if there is one level, and "
        "user/class if there are two. Segmentation takes only user.",
    ),
    "masks": Option(
        list[str],
        "For segmentation, the masks' folder: a name in `source`, or a path. Default: masks.",
    ),
    **DECODING_OPTIONS,
}


def read_images(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    if options.get("task") == "segmentation":
        from fedpipe.sources.formats.dense.mask_files import read_masked_images

        return read_masked_images(paths, options, lambda f: f.basename.endswith(IMAGE_SUFFIXES))
    dropped: Counter[str] = Counter()
    annotations: list[Member] = []

    def is_image(member: Member) -> bool:
        known = member.basename.endswith(IMAGE_SUFFIXES)
        if member.basename == ANNOTATIONS:
            annotations.append(member)
        if not known and "/" in member.name and not is_archive(member.name):
            dropped["not an image file"] += 1
        return known

    trees: defaultdict[str, list[Tree]] = defaultdict(list)
    for configured_part, locations in paths.items():
        for path in locations:
            files = find_files({configured_part: [path]}, is_image, "images")[configured_part]
            if not files[0].basename.endswith(IMAGE_SUFFIXES):  # `source` names this one file
                refuse_other_format(files[0], first_bytes(files[0]), "a folder, zip or tar")
            tree = [(tuple(member.name.split("/")[:-1]), member) for member in files]
            tree = rearranged(tree, annotations, configured_part != "val", dropped)
            annotations.clear()
            for part, branch in _parts(tree, configured_part, dropped).items():
                trees[part].append(branch)
    first = trees.get("train") or next(iter(trees.values()))
    levels = (options["folders"] or _infer_folders(first)).split("/")
    images = {
        part: [image for tree in trees[part] for image in _labelled_images(tree, levels, dropped)]
        for part in (*PARTS, WHOLE)
    }

    def blocks() -> Iterator[Rows]:
        from fedpipe.sources.formats.dense.image_decoder import decode_images

        yield from decode_images(images, options, dropped)

    return RawDataset(blocks(), dropped=dropped, labels_are_text=True, labels_are_paths=True)


def _depth(tree: Tree) -> int:
    """Return the most common number of folders above an image."""
    return Counter(len(folders) for folders, _ in tree).most_common(1)[0][0]


def _without_common_folders(tree: Tree, levels: int) -> Tree:
    """Remove outer folders that all images share, such as an archive's top, down to `levels`."""
    while _depth(tree) > levels and len({folders[0] for folders, _ in tree if folders}) == 1:
        tree = [(folders[1:], member) for folders, member in tree]
    return tree


def _parts_first(tree: Tree) -> Tree:
    """Move the folder level that names parts to the top: ann/train/cat becomes train/ann/cat."""
    for at in range(1, _depth(tree)):
        names = {folders[at] for folders, _ in tree if len(folders) > at}
        if len(parts := set(map(part_in_name, names))) > 1 and None not in parts:
            return [((*f[at : at + 1], *f[:at], *f[at + 1 :]), member) for f, member in tree]
    return tree


def _parts(tree: Tree, configured_part: str, dropped: Counter[str]) -> dict[str, Tree]:
    """Return the images by part, without the folders that name the parts."""
    branches: defaultdict[str | None, Tree] = defaultdict(list)
    part = cache(part_in_name)
    for folders, member in _parts_first(_without_common_folders(tree, 1)):
        branches[part(folders[0]) if folders else None].append((folders[1:], member))
    named = {name: branches[name] for name in PARTS if name in branches}
    # A class may be called train, but then its images lie right inside it.
    if len(named) < 2 or not _depth(next(iter(named.values()))):
        return {configured_part: tree}
    if configured_part in named:
        return {configured_part: named[configured_part]}
    _leave_out(branches[None], "outside the train, val and test folders", dropped)
    for name in [name for name in named if not _depth(named[name])]:  # as in a competition
        _leave_out(named.pop(name), "not in a class folder", dropped)
    if "train" in named:
        return named
    pooled = [image for branch in named.values() for image in branch]
    if len(named) > 1 and configured_part == WHOLE:
        check_pooling([pooled[0][1]], [])
    return {configured_part: pooled}


def _infer_folders(trees: list[Tree]) -> str:
    """Return the value of the key `folders` that the tree suggests, or raise if it is ambiguous."""
    tree = max((_without_common_folders(tree, 1) for tree in trees), key=_depth)
    depth = _depth(tree)
    example = next(member.label for folders, member in tree if len(folders) == depth)
    if depth == 0:
        raise FedpipeError(
            f"{example} is in no class folder. Let `source` name the folder that holds a folder "
            "for each class."
        )
    if depth == 1:
        return "class"
    pairs = {folders for folders, _ in tree if len(folders) == 2}
    if part := next((outer for outer, _ in sorted(pairs) if part_in_name(outer)), None):
        raise FedpipeError(
            f"{example}: the folder {part!r} names a part, and those beside it do not. Write "
            "`source: {train: ..., test: ...}`; or, if they are users, set `folders`."
        )
    if depth == 2 and {inner for _, inner in pairs} == {"images"}:  # as in Tiny-ImageNet
        return "class"
    if depth == 2 and 1 < len({inner for _, inner in pairs}) < len(pairs):
        log.warning("%s: folders are read as user/class. Set `folders` to choose.", example)
        return "user/class"
    raise FedpipeError(
        f"{example} lies {depth} folders deep, and their names do not show which is the class. "
        "Set `folders` to class, user/class or class/user; folders below those are ignored."
    )


def _labelled_images(
    tree: Tree, levels: list[str], dropped: Counter[str]
) -> Iterator[tuple[str, str | None, Member]]:
    tree = _without_common_folders(tree, len(levels))
    unlabelled = [(folders, member) for folders, member in tree if len(folders) < len(levels)]
    _leave_out(unlabelled, "not in a class folder", dropped)
    normalize = cache(_normalize_folder)
    for folders, member in tree:
        if len(folders) >= len(levels):
            names = dict(zip(levels, map(normalize, folders), strict=False))
            yield names["class"], names.get("user"), member


def _normalize_folder(folder: str) -> str:
    """Return a folder's name in Unicode NFC, since file systems encode accents differently."""
    return unicodedata.normalize("NFC", os.fsencode(folder).decode(errors="backslashreplace"))


def _leave_out(tree: Tree, reason: str, dropped: Counter[str]) -> None:
    if tree:
        dropped[reason] += len(tree)
        log.warning("%d image(s) left out, %s, such as %s", len(tree), reason, tree[0][1].label)


IMAGES = Format(read_images, OPTIONS, never_text)
