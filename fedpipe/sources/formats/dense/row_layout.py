"""Converts numeric rows of any stored shape and scale to uint8 images or float32 features."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.options import Choice, Integer, ListOf, Option, Options

MAX_IMAGE_SIDE = 4096

SHAPE_OPTIONS: Options = {
    "shape": Option(
        ListOf(Integer(at_least=1)),
        "The shape of one row: [28, 28] or [3, 32, 32] for images, one number for features. "
        "Default: as stored.",
    ),
    "channel_axis": Option(
        Choice("first", "last"),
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

    @property
    def is_image(self) -> bool:
        return len(self.shape) > 1

    def images(self, values: np.ndarray, max_value: int) -> np.ndarray:
        """Return `values`, (rows, ...), as uint8 images of shape (rows, channels, height, width).

        `max_value` is the stored value of a white pixel: 1 or 255.
        """
        if values.dtype != np.uint8 or max_value == 1:
            if not are_pixels(values, max_value):
                raise FedpipeError(
                    f"pixels must be 0 to 1, or whole numbers 0 to 255, but these run from "
                    f"{float(values.min()):g} to {float(values.max()):g}. Round them, save them "
                    "before any normalisation, or keep them as features with "
                    f"`shape: {math.prod(self.shape)}`."
                )
            values = np.rint(values * np.float32(255 / max_value)).astype(np.uint8)
        images = values.reshape(-1, *self.shape)
        return images.transpose(0, 3, 1, 2) if self.channels_last else images

    def features(self, values: np.ndarray) -> np.ndarray:
        """Return `values`, (rows, ...), as a float32 array of shape (rows, features)."""
        with np.errstate(over="ignore"):  # the caller counts rows that are not finite
            return values.reshape(-1, *self.shape).astype(np.float32)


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
