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
_MAX_HEADERS = 64
_MAX_PIXELS = 128 * 128


def png_header(content: Any) -> bytes | None:
    """Return what precedes the first chunk of pixels, if `content` is a PNG with a short header."""
    if type(content) is not bytes or not content.startswith(_SIGNATURE):
        return None
    pixels = content.find(b"IDAT", 37, _MAX_HEADER_BYTES)
    return content[: pixels - 4] if pixels > 0 else None


class SmallPngs:
    def __init__(self, decoder: ImageDecoder) -> None:
        self._decoder = decoder
        self._modes: dict[bytes, str | None] = {}  # by header; None if it is not plain

    def decode(self, contents: Sequence[Any], images: np.ndarray) -> np.ndarray:
        """Fill the rows of `images` whose `contents` are plain PNGs, and return a mask of them."""
        done = np.zeros(len(contents), bool)
        if self._decoder.height * self._decoder.width > _MAX_PIXELS:
            return done
        groups: defaultdict[bytes | None, list[int]] = defaultdict(list)
        for row, content in enumerate(contents):
            groups[png_header(content)].append(row)
        for header, rows in groups.items():
            if header and header not in self._modes and len(self._modes) < _MAX_HEADERS:
                self._modes[header] = self._plain_mode(header, contents[rows[0]])
            if header and (mode := self._modes.get(header)):
                kept, pixels = self._stack([contents[row] for row in rows], len(header), mode)
                filled = np.array(rows)[kept]
                images[filled], done[filled] = pixels, True
        return done

    def _plain_mode(self, header: bytes, example: bytes) -> str | None:
        """Return the mode of 8-bit files that need no resizing, turning or palette."""
        width, height, depth, colour, interlaced = struct.unpack_from(">2I2B2xB", header, 16)
        if (width, height, depth, interlaced) != (self._decoder.width, self._decoder.height, 8, 0):
            return None
        with (
            suppress(OSError, SyntaxError, ValueError, Image.DecompressionBombError),
            Image.open(io.BytesIO(example), formats=["PNG"]) as image,
        ):
            if image.info.keys() <= _NO_EFFECT and image.tile[0][2] == len(header) + 8:
                return _MODES.get(colour)
        return None

    def _stack(self, files: list[bytes], start: int, mode: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the whole files, and their pixels as (kept, channels, h, w)."""
        height, width = self._decoder.height, self._decoder.width
        line = 1 + width * len(mode)  # a line starts with the number of its filter
        inflated = [_inflate(file, start, height * line) for file in files]
        kept = np.flatnonzero(list(map(bool, inflated)))
        lines = np.frombuffer(b"".join(inflated), np.uint8).reshape(-1, height, line)
        valid = (lines[:, :, 0] <= _LAST_FILTER).all(axis=1)
        # Filters refer to the line above, and above an image's first line they expect zeros.
        stack = np.zeros((int(valid.sum()), 1 + height, line), np.uint8)
        stack[:, 1:] = lines[valid]
        channels = self._decoder.channels
        if not len(stack):
            return kept[valid], np.empty((0, channels, height, width), np.uint8)
        size = width, len(stack) * (1 + height)
        tall = Image.frombytes(mode, size, zlib.compress(stack.data, level=0), "zip", mode)
        pixels = np.asarray(flattened(tall, channels)).reshape(-1, 1 + height, width, channels)
        return kept[valid], pixels[:, 1:].transpose(0, 3, 1, 2)


def _inflate(file: bytes, start: int, size: int) -> bytes:
    """Return the `size` bytes of a file whose one chunk of pixels is at `start`, or else none."""
    data = file[start + 8 : -len(_END) - 4]
    if len(data) != int.from_bytes(file[start : start + 4]) or not file.endswith(_END):
        return b""
    inflater = zlib.decompressobj()
    try:
        lines = inflater.decompress(data, size + 1)
    except zlib.error:
        return b""
    return lines if inflater.eof and len(lines) == size else b""
