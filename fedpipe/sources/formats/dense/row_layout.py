"""From arrays of numbers, in whatever shape and scale people keep them, to images or features."""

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
        "Where an image's colours are. Default: on the outer axis that has 1, 3 or 4 entries.",
    ),
}

_CHANNELS = 1, 3, 4
_SLACK = 1e-3  # for what resizing leaves just outside 0..1


@dataclass(frozen=True)
class Layout:
    """How stored rows become images or features."""

    shape: tuple[int, ...]  # of a row as stored; one number for features
    channels_last: bool = False

    @property
    def is_image(self) -> bool:
        return len(self.shape) > 1

    def images(self, values: np.ndarray, white: int) -> np.ndarray:
        """uint8, N×C×H×W. `white` is 1 or 255."""
        if values.dtype != np.uint8 or white == 1:
            if not fits(values, white):
                raise FedpipeError(
                    f"pixels must be 0 to 1, or whole numbers 0 to 255, but these run from "
                    f"{float(values.min()):g} to {float(values.max()):g}. Round them, save them "
                    "before any normalisation, or keep them as features with "
                    f"`shape: {math.prod(self.shape)}`."
                )
            values = np.rint(values * np.float32(255 / white)).astype(np.uint8)
        images = values.reshape(-1, *self.shape)
        return images.transpose(0, 3, 1, 2) if self.channels_last else images

    def features(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):  # the caller counts rows that are not finite
            return values.reshape(-1, *self.shape).astype(np.float32)


def layout_of(stored: Sequence[int], shape: Sequence[int] | None, axis: str | None) -> Layout:
    """The layout of rows of the `stored` shape, given the values of SHAPE_OPTIONS."""
    size = math.prod(stored)
    if not size:
        raise FedpipeError("the rows hold no numbers. Check `source`.")
    if shape and math.prod(shape) != size:
        raise FedpipeError(f"a row has {size:,} numbers, which do not fill `shape: {list(shape)}`.")
    match tuple(shape or stored or [1]):
        case (_,):
            return Layout((size,))
        case (height, width):
            return Layout((1, height, width))
        case (first, _, last) as three:
            likely = {"first": first in _CHANNELS, "last": last in _CHANNELS}
            if axis is None and likely["first"] == likely["last"]:
                raise FedpipeError(
                    f"images of shape {list(three)} do not show where their colours are. Set "
                    "`channel_axis` to first or last."
                )
            return Layout(three, axis == "last" if axis else likely["last"])
    raise FedpipeError(
        f"rows of shape {list(shape or stored)} are neither images nor features. "
        f"Set `shape`: {size} makes them features."
    )


def fits(values: np.ndarray, white: int) -> bool:
    """Whether these can be pixels on a scale from 0 to `white`."""
    if not -_SLACK <= float(values.min()) <= float(values.max()) <= white + _SLACK:
        return False
    return white == 1 or values.dtype.kind != "f" or bool((values == np.rint(values)).all())
