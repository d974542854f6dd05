"""Decodes image files of any size and colour mode to uint8 arrays of one shape."""

import re
import struct
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain
from logging import getLogger
from typing import IO, Any, Self

import numpy as np
from PIL import Image, ImageOps

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.members import Member
from fedpipe.sources.formats.blocks import in_blocks, rows_per_block
from fedpipe.sources.formats.dense.pixel_range import PixelRange
from fedpipe.sources.raw import Rows

log = getLogger(__name__)

_MIXED_SIDE = 64
_MAX_KEPT_SIDE = 256
_GREY = "1", "L", "LA", "La", "I", "F"
_ORIENTATION = 0x0112
_SIDEWAYS = 5, 6, 7, 8  # the EXIF orientations that swap width and height
_MAX_WARNINGS = 10
_DEEP = re.compile(r"RGBA?;16[BLN]")

# A label, a user or None, and the file.
LabelledImage = tuple[str, str | None, Member]


class UnreadableImageError(Exception):
    pass


def decode_images(
    images: Mapping[str, Sequence[LabelledImage]], options: Mapping[str, Any], dropped: Counter[str]
) -> Iterator[Rows]:
    """Yield each part's images in blocks, all decoded to one shape."""
    decoder = ImageDecoder.for_files(((x[2], 1) for x in chain(*images.values())), options)
    step = rows_per_block(decoder.channels * decoder.height * decoder.width)
    for part, labelled in images.items():
        decoded = ((*one, decoder.decode(one[2], dropped)) for one in labelled)
        readable = (one for one in decoded if one[3] is not None)
        for block in in_blocks(readable, len, min(step, 4096)):
            labels, users, files, pixels = zip(*block, strict=True)
            yield Rows(part, labels, users if users[0] else None, np.stack(pixels), files=files)


@dataclass(frozen=True)
class ImageDecoder:
    """Decodes images to (channels, height, width), by cropping if `crop`, else by stretching."""

    channels: int
    height: int
    width: int
    crop: bool
    ranges: Mapping[int, PixelRange]  # of the images of more than 8 bits, by their type's white

    @classmethod
    def for_files(cls, files: Iterable[tuple[Member, int]], options: Mapping[str, Any]) -> Self:
        """Return a decoder for `options`. Each file comes with how many are like it."""
        sizes, channels, ranges = Counter[tuple[int, int]](), 1, dict[int, PixelRange]()
        for member, count in files:
            with suppress(UnreadableImageError), opened(member) as image:
                sizes[upright_shape(image)] += count
                channels = channels if image.mode.partition(";")[0] in _GREY else 3
                if deep := _deep_pixels(image):
                    ranges.setdefault(deep[1], PixelRange(deep[1])).add(deep[0])
        height, width = options["size"] or _usual_size(sizes)
        channels = int(options["channels"] or channels)
        return cls(channels, height, width, options["resize"] == "crop", ranges)

    def decode(self, member: Member, dropped: Counter[str]) -> np.ndarray | None:
        """Return one image, or count it in `dropped` and return None if it is unreadable."""
        try:
            with opened(member) as image:
                # A large JPEG decodes several times faster at a fraction of its size.
                image.draft(None, (2 * max(self.width, self.height),) * 2)
                flat = _upright(image, self.channels, self.ranges)
        except UnreadableImageError as error:
            dropped["unreadable image"] += 1
            if dropped["unreadable image"] <= _MAX_WARNINGS:
                log.warning("%s was left out: %s", member.label, error)
            return None
        flat = self.resized(flat, Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(flat)).transpose(2, 0, 1)

    def resized(self, image: Image.Image, method: Image.Resampling) -> Image.Image:
        if image.size == (size := (self.width, self.height)):
            return image
        return ImageOps.fit(image, size, method) if self.crop else image.resize(size, method)


def upright_shape(image: Image.Image) -> tuple[int, int]:
    """Return an opened file's height and width, once its EXIF tag has turned it."""
    # Pillow would decode a whole PNG in search of an orientation that comes last.
    is_rotated = "exif" in image.info and image.getexif().get(_ORIENTATION) in _SIDEWAYS
    return image.size if is_rotated else image.size[::-1]


def _usual_size(sizes: Counter[tuple[int, int]]) -> tuple[int, int]:
    """Return the size that most images have, or are near, as (height, width)."""
    if not sizes:
        return _MIXED_SIDE, _MIXED_SIDE
    [(size, count)] = sizes.most_common(1)
    if count > sizes.total() / 2:
        scale = min(1, _MAX_KEPT_SIDE / max(size))
        return max(1, round(scale * size[0])), max(1, round(scale * size[1]))
    median = np.median(np.repeat(list(sizes), list(sizes.values()), 0), 0).astype(int).tolist()
    side = max(min(median), _MIXED_SIDE) if max(median) <= _MAX_KEPT_SIDE else _MIXED_SIDE
    return side, side


def whole_image(file: IO[bytes]) -> Image.Image:
    """Return a file that `ImageDecoder` has accepted as an RGB image, at its full size."""
    with Image.open(file, formats=_formats()) as image:
        return _upright(image, 3, {})


def flattened(image: Image.Image, channels: int) -> Image.Image:
    """Return an 8-bit image in grey or colour, on white, as transparent pixels have any colour."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if channels == 1 else "RGB")


def _upright(image: Image.Image, channels: int, ranges: Mapping[int, PixelRange]) -> Image.Image:
    """An image of more than 8 bits whose type is not in `ranges` is scaled by its own range."""
    if deep := _deep_pixels(image):
        values, white = deep
        scale = ranges.get(white) or PixelRange(white, [values])
        original, image = image, Image.fromarray(scale.to_8_bits(values))
        image.getexif()[_ORIENTATION] = original.getexif().get(_ORIENTATION, 1)
        if original.mode == "RGBA":
            image.putalpha(original.getchannel("A"))
    ImageOps.exif_transpose(image, in_place=True)
    return flattened(image, channels)


def _deep_pixels(image: Any) -> tuple[np.ndarray, int] | None:
    """Return the pixels of a file of more than 8 bits, and their type's white. Else None."""
    if image.mode[0] in "IF":
        if not np.isfinite(values := np.asarray(image, np.float32)).all():
            raise UnreadableImageError("it holds a NaN or an infinity")
        return values, 1 if image.mode == "F" else 65535
    is_colour = image.mode in ("RGB", "RGBA")
    if not (is_colour and image.tile and _DEEP.search(str(image.tile[0].args))):
        return None
    # Pillow keeps only the high bytes of colours. Told the other byte order, it keeps the low ones.
    with Image.open(image.fp, formats=[image.format]) as low:
        low.tile = [tile._replace(args=_other_order(tile.args)) for tile in low.tile]
        low_bytes = np.asarray(low)[..., :3]
    return np.asarray(image)[..., :3] * np.float32(256) + low_bytes, 65535


def _other_order(arguments: Any) -> Any:
    if isinstance(arguments, tuple):
        return _other_order(arguments[0]), *arguments[1:]
    return arguments[:-1] + ("L" if arguments.endswith("B") else "B")


@cache
def _formats() -> list[str]:
    """Return the allowed Pillow formats. Some others, such as EPS, start another program."""
    Image.init()
    plain = "JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF"
    return [name for name in plain if name in Image.OPEN]


@contextmanager
def opened(member: Member) -> Iterator[Image.Image]:
    with member.open() as stream, warnings.catch_warnings(action="ignore"):  # of odd EXIF data
        try:
            with Image.open(stream, formats=_formats()) as image:
                yield image
        except FedpipeError:  # the archive is at fault, not the image
            raise
        except Image.UnidentifiedImageError as error:
            raise UnreadableImageError(f"it is not a whole {', '.join(_formats())} file") from error
        except (
            *(Image.DecompressionBombError, struct.error, ArithmeticError, EOFError, LookupError),
            *(OSError, RuntimeError, SyntaxError, TypeError, ValueError),
        ) as error:
            raise UnreadableImageError(str(error)) from error
