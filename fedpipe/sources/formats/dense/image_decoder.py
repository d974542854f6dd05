"""Decodes image files of any size and colour mode to uint8 arrays of one shape."""

import struct
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from logging import getLogger
from typing import IO, Any, Self

import numpy as np
from PIL import Image, ImageOps

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.members import Member
from fedpipe.sources.formats.blocks import rows_per_block
from fedpipe.sources.raw import Rows

log = getLogger(__name__)

_MIXED_SIDE = 64
_MAX_KEPT_SIDE = 256
_GREY = "1", "L", "LA", "La", "I", "F"
_ORIENTATION = 0x0112
_SIDEWAYS = 5, 6, 7, 8  # the EXIF orientations that swap width and height
_MAX_WARNINGS = 10

# A label, a user or None, and the file.
LabelledImage = tuple[str, str | None, Member]
_Decoded = tuple[str, str | None, Member, np.ndarray]


class _UnreadableImageError(Exception):
    pass


def decode_images(
    images: Mapping[str, Sequence[LabelledImage]], options: Mapping[str, Any], dropped: Counter[str]
) -> Iterator[Rows]:
    """Yield each part's images in blocks, all decoded to one shape."""
    files = (member for part_images in images.values() for _, _, member in part_images)
    decoder = ImageDecoder.for_files(files, options)
    for part, part_images in images.items():
        yield from decoder.blocks(part, part_images, dropped)


@dataclass(frozen=True)
class ImageDecoder:
    """Decodes images to (channels, height, width), by cropping if `crop`, else by stretching."""

    channels: int
    height: int
    width: int
    crop: bool

    @classmethod
    def for_files(cls, files: Iterable[Member], options: Mapping[str, Any]) -> Self:
        """Return a decoder for `options`. An unset size or channel count comes from the files."""
        size, channels = options["size"], options["channels"] and int(options["channels"])
        sizes: set[tuple[int, int]] = set()
        for member in files:
            if (size or len(sizes) > 1) and channels:
                break
            with suppress(_UnreadableImageError), _opened(member) as image:
                # Pillow would decode a whole PNG in search of an orientation that comes last.
                is_rotated = "exif" in image.info and image.getexif().get(_ORIENTATION) in _SIDEWAYS
                sizes.add(image.size if is_rotated else image.size[::-1])
                if not _is_grey(image):
                    channels = channels or 3
        shared = len(sizes) == 1 and max(map(max, sizes)) <= _MAX_KEPT_SIDE
        size = size or (sizes.pop() if shared else [_MIXED_SIDE])
        return cls(channels or 1, size[0], size[-1], options["resize"] == "crop")

    def blocks(
        self, part: str, images: Iterable[LabelledImage], dropped: Counter[str]
    ) -> Iterator[Rows]:
        """Yield the decoded images in blocks, and count unreadable files in `dropped`."""
        step = rows_per_block(self.channels * self.height * self.width)
        block: list[_Decoded] = []
        for label, user, member in images:
            if (image := self.decode(member, dropped)) is not None:
                block.append((label, user, member, image))
            if len(block) == step:
                yield _stacked(part, block)
                block = []
        if block:
            yield _stacked(part, block)

    def decode(self, member: Member, dropped: Counter[str]) -> np.ndarray | None:
        """Return one image, or count it in `dropped` and return None if it is unreadable."""
        try:
            return self._decode(member)
        except _UnreadableImageError as error:
            dropped["unreadable image"] += 1
            if dropped["unreadable image"] <= _MAX_WARNINGS:
                log.warning("%s was left out: %s", member.label, error)
            return None

    def _decode(self, member: Member) -> np.ndarray:
        size = self.width, self.height
        with _opened(member) as image:
            # A large JPEG decodes several times faster at a fraction of its size.
            image.draft(None, (2 * max(size),) * 2)
            flat = _upright(image, self.channels)
        if flat.size != size:
            resize = ImageOps.fit if self.crop else Image.Image.resize
            flat = resize(flat, size, Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(flat)).transpose(2, 0, 1)


def whole_image(file: IO[bytes]) -> Image.Image:
    """Return a file that `ImageDecoder` has accepted as an RGB image, at its full size."""
    with Image.open(file, formats=_formats()) as image:
        return _upright(image, 3)


def flattened(image: Image.Image, channels: int) -> Image.Image:
    """Return an image in 8-bit grey or colour, without transparency."""
    return _opaque(_eight_bit(image)).convert("L" if channels == 1 else "RGB")


def _upright(image: Image.Image, channels: int) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    return flattened(image, channels)


def _stacked(part: str, block: list[_Decoded]) -> Rows:
    labels, users, files, images = zip(*block, strict=True)
    return Rows(part, labels, None if users[0] is None else users, np.stack(images), files=files)


@cache
def _formats() -> list[str]:
    """Return the allowed Pillow formats. Some others, such as EPS, start another program."""
    Image.init()
    plain = "JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF"
    return [name for name in plain if name in Image.OPEN]


@contextmanager
def _opened(member: Member) -> Iterator[Image.Image]:
    with member.open() as stream, warnings.catch_warnings(action="ignore"):  # of odd EXIF data
        try:
            with Image.open(stream, formats=_formats()) as image:
                yield image
        except FedpipeError:  # the archive is at fault, not the image
            raise
        except Image.UnidentifiedImageError as error:
            raise _UnreadableImageError(
                f"it is not a whole {', '.join(_formats())} file"
            ) from error
        except (
            *(Image.DecompressionBombError, struct.error, ArithmeticError, EOFError, LookupError),
            *(OSError, RuntimeError, SyntaxError, TypeError, ValueError),
        ) as error:
            raise _UnreadableImageError(str(error)) from error


def _is_grey(image: Image.Image) -> bool:
    return image.mode.partition(";")[0] in _GREY


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale 16-bit and float images to 8 bits. Pillow's own conversion would clip at 255."""
    if image.mode[0] not in "IF":
        return image
    values, max_value = np.asarray(image, np.float32), 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= max_value:
        raise _UnreadableImageError(f"its values lie outside 0 to {max_value}")
    return Image.fromarray(np.rint(values * (255 / max_value)).astype(np.uint8))


def _opaque(image: Image.Image) -> Image.Image:
    """Put an image on a white background, as the colours of transparent pixels are arbitrary."""
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
