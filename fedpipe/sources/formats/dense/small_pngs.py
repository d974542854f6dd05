"""Decodes many small PNG files at once, to the same pixels as `ImageDecoder` gives one by one.

For a 28×28 file, Pillow spends four fifths of its time on opening it. So the files that share a
header are inflated by zlib and stacked, and Pillow decodes the stack as one tall image. Any file
that is not of the plainest kind is left to `ImageDecoder`.
"""

import io
import struct
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any

import numpy as np
from PIL import Image

from fedpipe.sources.formats.dense.image_decoder import ImageDecoder, flattened

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_END = b"\0\0\0\0IEND\xaeB`\x82"
_MODES = {0: "L", 2: "RGB", 4: "LA", 6: "RGBA"}  # by colour type; each letter is a byte
_NO_EFFECT = {"aspect", "chromaticity", "dpi", "gamma", "srgb"}  # on the pixels that Pillow gives
_LAST_FILTER = 4
_MAX_HEADER_BYTES = 512
_MAX_PIXELS = 128 * 128


def png_headers(files: Sequence[Any]) -> list[bytes | None]:
    """Return each file's `_header`. Mostly all have the first's, which is quick to tell."""
    first = _header(files[0]) if set(map(type, files)) == {bytes} else None
    if first and all(map(bytes.startswith, files, repeat(first))):
        return [first] * len(files)
    return list(map(_header, files))


def _header(content: Any) -> bytes | None:
    """Return what precedes the first chunk of pixels, if `content` is a PNG of up to 8 bits."""
    if type(content) is not bytes or not content.startswith(_SIGNATURE) or content[24:25] > b"\x08":
        return None
    pixels = content.find(b"IDAT", 37, _MAX_HEADER_BYTES)
    return content[: pixels - 4] if pixels > 0 else None


def decode_small_pngs(files: Sequence[Any], decoder: ImageDecoder) -> tuple[np.ndarray, np.ndarray]:
    """Return uint8 `(files, channels, height, width)`, and a mask of the images that are filled."""
    channels, height, width = shape = decoder.channels, decoder.height, decoder.width
    images, done = np.empty((len(files), *shape), np.uint8), np.zeros(len(files), bool)
    groups: defaultdict[bytes | None, list[int]] = defaultdict(list)
    for row, header in enumerate(png_headers(files) if height * width <= _MAX_PIXELS else ()):
        groups[header].append(row)
    for header, rows in groups.items():
        if header and len(rows) > 1 and (mode := _plain_mode(header, files[rows[0]], decoder)):
            line = 1 + width * len(mode)  # a line starts with the number of its filter
            inflated = [_inflate(files[row], len(header), height * line) for row in rows]
            lines = np.frombuffer(b"".join(inflated), np.uint8).reshape(-1, height, line)
            is_valid = (lines[:, :, 0] <= _LAST_FILTER).all(1)
            if len(kept := np.compress(list(map(bool, inflated)), rows)[is_valid]):
                # Filters refer to the line above, and above an image's first they expect zeros.
                stack = np.zeros((len(kept), 1 + height, line), np.uint8)
                stack[:, 1:] = lines[is_valid]
                size = width, len(kept) * (1 + height)
                tall = Image.frombytes(mode, size, zlib.compress(stack.data, 0), "zip", mode)
                pixels = np.asarray(flattened(tall, channels)).reshape(*stack.shape[:2], width, -1)
                images[kept], done[kept] = pixels[:, 1:].transpose(0, 3, 1, 2), True
    return images, done


def _plain_mode(header: bytes, example: bytes, decoder: ImageDecoder) -> str | None:
    """Return the mode of 8-bit files that need no resizing, turning or palette."""
    width, height, depth, colour, interlaced = struct.unpack_from(">2I2B2xB", header, 16)
    if (width, height, depth, interlaced) == (decoder.width, decoder.height, 8, 0):
        with suppress(OSError, SyntaxError, ValueError), Image.open(io.BytesIO(example)) as image:
            if image.info.keys() <= _NO_EFFECT and image.tile[0][2] == len(header) + 8:
                return _MODES.get(colour)
    return None


def _inflate(file: bytes, start: int, size: int) -> bytes:
    """Return the lines of a whole file whose one chunk of pixels is at `start`, or else none."""
    data, inflater = file[start + 8 : -len(_END) - 4], zlib.decompressobj()
    if len(data) != int.from_bytes(file[start : start + 4]) or not file.endswith(_END):
        return b""
    try:
        lines = inflater.decompress(data, size + 1)
    except zlib.error:
        return b""
    return lines if inflater.eof and len(lines) == size else b""
