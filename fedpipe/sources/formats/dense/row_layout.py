"""Converts numeric rows of any stored shape and scale to uint8 images or float32 features."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.options import Count, Option, Options
from fedpipe.sources.formats.dense.pixel_range import PixelRange
from fedpipe.sources.raw import Rows

MAX_IMAGE_SIDE = 4096

SHAPE_OPTIONS: Options = {
    "shape": Option(
        list[Count],
        "The shape of one row: [28, 28] or [3, 32, 32] for images, one number for features. "
        "Default: as stored.",
    ),
    "channel_axis": Option(
        Literal["first", "last"],
        "The axis of an image's channels. Default: the outer axis that has 1, 3 or 4 entries.",
    ),
}

_CHANNELS = 1, 3, 4
_TOLERANCE = 1e-3  # resizing can leave pixels just outside 0..1


@dataclass(frozen=True)
class RowLayout:
    """The shape and channel order of stored rows, which make them images or features."""

    shape: tuple[int, ...]  # of a row as stored; one number for features
    channels_last: bool = False
    by_column: bool = False  # whether the numbers of an image run down its columns, as in MATLAB

    @property
    def is_image(self) -> bool:
        return len(self.shape) > 1

    def filled(self, rows: Rows, values: np.ndarray, scale: PixelRange | None) -> Rows:
        """Return `rows` with `values` as their features or images. Unscaled pixels are 0 to 255."""
        if not self.is_image:
            with np.errstate(over="ignore"):  # the caller rejects what is not finite
                return replace(rows, features=values.reshape(-1, *self.shape).astype(np.float32))
        pixels = scale.to_8_bits(values) if scale else values.astype(np.uint8, copy=False)
        channels, height, width = np.roll(self.shape, self.channels_last)
        if self.by_column:
            return replace(rows, images=pixels.reshape(-1, channels, width, height).swapaxes(2, 3))
        images = pixels.reshape(-1, *self.shape)
        return replace(rows, images=images.transpose(0, 3, 1, 2) if self.channels_last else images)

    def white(self, blocks: Iterable[np.ndarray]) -> int:
        """Return the type's usual value of a white pixel, 1, 255 or 65,535, or raise."""
        possible, low, high = {1, 255}, math.inf, -math.inf
        for values in blocks:
            if values.dtype.kind == "u" and values.itemsize <= 2:
                return 256**values.itemsize - 1
            low, high = np.minimum(values.min(), low), np.maximum(values.max(), high)
            possible &= {white for white in possible if are_pixels(values, white)}
            possible -= {1} if values.dtype.kind in "iu" else set()
        if not possible:
            found = "include NaN" if math.isnan(low) else f"run from {low:g} to {high:g}"
            raise FedpipeError(
                "pixels must be 0 to 1, whole numbers 0 to 255, or uint16, but these "
                f"{found}. Round them, save them before any normalisation, or keep "
                f"them as features with `shape: {math.prod(self.shape)}`."
            )
        return min(possible)


def infer_layout(stored: Sequence[int], shape: Sequence[int] | None, axis: str | None) -> RowLayout:
    """Return the layout of rows of shape `stored`, under the keys `shape` and `channel_axis`."""
    size = math.prod(stored)
    if not size:
        raise FedpipeError("the rows hold no numbers. Check `source`.")
    if shape and math.prod(shape) != size:
        raise FedpipeError(f"a row has {size:,} numbers, which do not fill `shape: {list(shape)}`.")
    match tuple(shape or stored or [1]):
        case (_,):
            return RowLayout((size,))
        case (height, width):
            return RowLayout((1, height, width))
        case (first, _, last) as three:
            likely = {"first": first in _CHANNELS, "last": last in _CHANNELS}
            if axis is None and likely["first"] == likely["last"]:
                raise FedpipeError(
                    f"images of shape {list(three)} have no clear channel axis. Set "
                    "`channel_axis` to first or last."
                )
            return RowLayout(three, axis == "last" if axis else likely["last"])
    raise FedpipeError(
        f"rows of shape {list(shape or stored)} are neither images nor features. "
        f"Set `shape`: {size} makes them features."
    )


def are_pixels(values: np.ndarray, max_value: int) -> bool:
    """Return whether `values` can be pixels on a scale from 0 to `max_value`."""
    if not -_TOLERANCE <= float(values.min()) <= float(values.max()) <= max_value + _TOLERANCE:
        return False
    return max_value == 1 or values.dtype.kind != "f" or bool((values == np.rint(values)).all())
