"""The `idx` format of MNIST: a file of images and a file of labels for each part."""

import math
import re
import struct
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.options import Option, Options, Positive
from fedpipe.sources.archives.members import Member
from fedpipe.sources.archives.memory import capped
from fedpipe.sources.formats.blocks import rows_per_block
from fedpipe.sources.formats.dense.row_layout import MAX_IMAGE_SIDE
from fedpipe.sources.parts import find_files, group_by_part, unique_file
from fedpipe.sources.raw import WHOLE, Format, Paths, RawDataset, Rows, never_text
from fedpipe.store.data import Pixels

OPTIONS: Options = {
    "classes": Option(list[str], "The names of labels 0, 1 and so on. Default: the numbers."),
    "mean": Option(float, "The pixels' mean on 0..1. Default: that of the training set."),
    "std": Option(Positive, "The pixels' standard deviation on 0..1. It goes with `mean`."),
}

_NAME = re.compile(r"idx\d?-ubyte$|\.idx\d?$")
_LABELS = re.compile(r"label|idx1")


def read_idx(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    mean, std = options["mean"], options["std"]
    if (mean is None) != (std is None):
        raise FedpipeError("`mean` and `std` go together. Give both or neither.")
    found = find_files(
        paths, lambda member: _NAME.search(member.basename), "IDX files (*-idx3-ubyte)"
    )
    pairs = {part: _images_and_labels(part, group) for part, group in group_by_part(found).items()}
    blocks = (rows for part, pair in pairs.items() for rows in _blocks(part, *pair))
    pixels = None if mean is None else Pixels([mean], [std])
    return RawDataset(blocks, options["classes"], pixels, labels_are_text=True)


def _images_and_labels(part: str, group: list[Member]) -> tuple[Member, Member]:
    def require(role: str, candidates: list[Member]) -> Member:
        what = f"the {role}" if part == WHOLE else f"the {part} {role}"
        if not candidates:
            raise FedpipeError(f"{group[0].label} comes without {what}. Add that file to `source`.")
        return unique_file(candidates, what)

    labels = [member for member in group if _LABELS.search(member.basename)]
    images = [member for member in group if member not in labels]
    return require("images", images), require("labels", labels)


def _blocks(part: str, images: Member, label_file: Member) -> Iterator[Rows]:
    with label_file.open() as stream, capped(label_file, "IDX labels"):
        shape = _header(stream, label_file, dimensions=1)
        labels = np.frombuffer(stream.read(shape[0] + 1), np.uint8)
    if labels.shape != shape:
        raise _wrong_size(label_file, shape)
    with images.open() as stream:
        count, height, width = shape = _header(stream, images, dimensions=3)
        if count != len(labels):
            raise FedpipeError(
                f"{images.label} claims {count:,} images, but {label_file.label} has "
                f"{len(labels):,} labels. Check that they belong together."
            )
        if not (0 < height <= MAX_IMAGE_SIDE and 0 < width <= MAX_IMAGE_SIDE):
            raise FedpipeError(
                f"{images.label} claims images of {height}×{width}, and a side must be 1 to "
                f"{MAX_IMAGE_SIDE:,}. Copy or download it again."
            )
        step = rows_per_block(height * width)
        for start in range(0, count, step):
            block = labels[start : start + step]
            pixels = stream.read(len(block) * height * width)
            if len(pixels) != len(block) * height * width:
                raise _wrong_size(images, shape)
            array = np.frombuffer(pixels, np.uint8).reshape(-1, 1, height, width)
            yield Rows(part, block, images=array)
        if stream.read(1):
            raise _wrong_size(images, shape)


def _header(stream: BinaryIO, member: Member, dimensions: int) -> tuple[int, ...]:
    """Read an IDX header, and return the shape of the array that follows it."""
    header = stream.read(4 + 4 * dimensions)
    if header.startswith(b"\x1f\x8b"):
        raise FedpipeError(f"{member.label} is gzipped. Add .gz to its name.")
    if len(header) < 4 + 4 * dimensions or header[:4] != bytes([0, 0, 8, dimensions]):
        raise FedpipeError(
            f"{member.label} is not an IDX file of {'labels' if dimensions == 1 else 'images'} "
            f"as unsigned bytes: it starts with {header[:4]!r}. Check `source` and `format`."
        )
    return struct.unpack(f">{dimensions}I", header[4:])


def _wrong_size(member: Member, shape: tuple[int, ...]) -> FedpipeError:
    return FedpipeError(
        f"{member.label} does not hold the {math.prod(shape):,} bytes of data that its header "
        "claims. Copy or download it again."
    )


IDX = Format(read_idx, OPTIONS, never_text)
