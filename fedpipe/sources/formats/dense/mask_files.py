"""The `images` format for segmentation: finds each image's mask by its name, and decodes both."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.members import Member
from fedpipe.sources.formats.blocks import in_blocks, rows_per_block
from fedpipe.sources.formats.dense.image_decoder import (
    ImageDecoder,
    UnreadableImageError,
    opened,
    upright_shape,
)
from fedpipe.sources.masks import COLOUR
from fedpipe.sources.names import folded
from fedpipe.sources.parts import files_in, find_files, group_by_part, part_in_name
from fedpipe.sources.raw import Paths, RawDataset, Rows

_MARK = re.compile(r"[ _.-]+(mask|seg|segmentation|label|gt)$")


class _Pair(NamedTuple):
    image: Member
    mask: Member
    user: str | None  # the image's first folder that names no part, and that not all images share


def read_masked_images(
    paths: Paths, options: Mapping[str, Any], is_image: Callable[[Member], bool]
) -> RawDataset:
    def blocks() -> Iterator[Rows]:
        images, masks = _files(paths, options["masks"] or ["masks"], is_image, raw.named_files)
        pairs, palette = _pairs(list(chain(*images.values())), masks), dict[int, Any]()
        for pair in (one for one in pairs.values() if options["folders"] and not one.user):
            raise FedpipeError(f"{pair.image.label} is in no user's folder. Check `folders`.")
        decoder = ImageDecoder.for_files(((image, 1) for image in pairs), options)
        step = min(rows_per_block(8 * decoder.height * decoder.width), 4096)
        for part, files in group_by_part(images, lambda name: part_in_name(_folder(name))).items():
            decoded = ((pairs[file], decoder.decode(file, raw.dropped)) for file in files)
            for block in in_blocks((one for one in decoded if one[1] is not None), len, step):
                own, pixels = zip(*block, strict=True)
                labels = np.stack([_decode_mask(pair, decoder, palette) for pair in own])
                users = [pair.user for pair in own] if options["folders"] else None
                yield Rows(part, labels, users, np.stack(pixels))

    raw = RawDataset(blocks())
    return raw


def _folder(name: str) -> str:
    return name.rpartition("/")[0]


def _files(
    paths: Paths, places: list[str], is_image: Callable[[Member], bool], outside: set[str]
) -> tuple[dict[str, list[Member]], list[Member]]:
    """Return the images by part, and the masks. Those not in the source are added to `outside`."""
    found, masks = find_files(paths, is_image, "images"), dict[str, Member]()
    for place in places:
        inner = f"/{folded(place).strip('/')}/"
        own = [file for file in chain(*found.values()) if inner in f"/{folded(file.name)}"]
        if not own and (path := Path(place).expanduser()).exists():
            own = files_in(path, is_image)
            outside.update(str(file.archive or file.label) for file in own)
        if not own:
            raise FedpipeError(
                f"there are no masks in a folder {place!r}, in `source` or in {Path.cwd()}. Set "
                "`masks` to their folder's name or path."
            )
        masks |= {_location(file): file for file in own}
    images = {part: [f for f in found[part] if _location(f) not in masks] for part in found}
    if not all(images.values()):
        raise FedpipeError("`source` holds only the masks. Let it name the images' folder.")
    return images, list(masks.values())


def _location(file: Member) -> str:
    return os.path.abspath(f"{file.archive}/{file.name}" if file.archive else file.label)  # noqa: PTH100


def _pairs(images: list[Member], masks: list[Member]) -> dict[Member, _Pair]:
    """Match files by their names without extension or case, and by the folders that both use."""
    root = os.path.commonpath([_folder(_location(file)) for file in (*images, *masks)])
    folders = {f: _location(f).removeprefix(root).split("/")[:-1] for f in (*images, *masks)}
    of_images, of_masks = (
        {folded(n) for f in side for n in folders[f]} for side in (images, masks)
    )

    def by_key(files: list[Member], known: Mapping[Any, Member]) -> dict[Any, Member]:
        keyed: dict[Any, Member] = {}
        for file in files:
            shared = [n for n in map(folded, folders[file]) if n in of_images and n in of_masks]
            key = *shared, folded(file.basename.rpartition(".")[0])
            key = (*shared, _MARK.sub("", key[-1])) if known and key not in known else key
            if keyed.setdefault(key, file) is not file:
                raise FedpipeError(
                    f"{keyed[key].label} and {file.label} have one name, so images and masks "
                    "cannot be paired. Remove one, or give the masks the images' subfolders."
                )
        return keyed

    image_at = by_key(images, {})
    mask_at = by_key(masks, image_at)
    for kind, other, own, others in (
        ("image", "mask", image_at, mask_at),
        ("mask", "image", mask_at, image_at),
    ):
        if alone := [own[key].label for key in own if key not in others]:
            raise FedpipeError(
                f"{len(alone):,} {kind}(s) have no {other} of the same name, such as {alone[0]}. "
                f"Add the {other}, or remove the {kind}."
            )
    common = set.intersection(*(set(folders[image]) for image in images))

    def user(image: Member) -> str | None:
        return next((n for n in folders[image] if n not in common and not part_in_name(n)), None)

    return {image: _Pair(image, mask_at[key], user(image)) for key, image in image_at.items()}


def _decode_mask(pair: _Pair, decoder: ImageDecoder, palette: dict[int, Any]) -> np.ndarray:
    """Return a mask's values, cropped and resized as its image is, but never mixed."""
    with opened(pair.image) as image:
        shape = upright_shape(image)
    try:
        with opened(pair.mask) as mask:
            ImageOps.exif_transpose(mask, in_place=True)
            values = _values(mask, pair.mask.label, palette)
    except UnreadableImageError as error:
        raise FedpipeError(f"cannot read the mask {pair.mask.label}: {error}.") from error
    if values.shape != shape:
        raise FedpipeError(
            f"the mask {pair.mask.label} is {values.shape[0]}×{values.shape[1]}, and its image "
            f"{shape[0]}×{shape[1]} (height first). Save both at one size."
        )
    return np.asarray(decoder.resized(Image.fromarray(values), Image.Resampling.NEAREST))


def _values(mask: Image.Image, where: str, palette: dict[int, Any]) -> np.ndarray:
    """Return int32 grey levels, colours or indices. `palette` has each index's colour so far."""
    if mask.format in ("JPEG", "MPO"):
        raise FedpipeError(f"the mask {where} is a JPEG, which blurs its classes. Save it as PNG.")
    if mask.mode[0] in "IF":
        if ((values := np.asarray(mask)) % 1 != 0).any():
            raise FedpipeError(f"the mask {where} holds fractions. Save a class for each pixel.")
        return values.astype(np.int32)
    if mask.mode == "L":
        return np.asarray(mask, np.int32)
    used: dict[Any, Any]
    colours = np.reshape(mask.getpalette() or (), (-1, 3))
    # A palette of greys is how an optimiser saves a grey image, with its indices in any order.
    if mask.mode == "P" and (np.ptp(colours, axis=1).any() or not colours.any()):
        values = np.asarray(mask, np.int32)
        used = {k: colours[k : k + 1].tolist() for k in np.flatnonzero(np.bincount(values.ravel()))}
    else:
        red, green, blue, alpha = np.asarray(mask.convert("RGBA"), np.int32).transpose(2, 0, 1)
        is_grey = (red == green) & (green == blue)
        values = np.where(is_grey, red, COLOUR | red << 16 | green << 8 | blue) * (alpha > 0)
        # The key 0 then stands for colours without indices, which no palette agrees with.
        used = {0: "RGB"} if values.max() >= COLOUR else {}
    if any(palette.setdefault(index, colour) != colour for index, colour in used.items()):
        raise FedpipeError(
            f"the mask {where} does not have the palette of the masks before it, so its classes "
            "are unclear. Save all with one palette, or all as RGB."
        )
    return values
