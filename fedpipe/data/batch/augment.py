"""Random crops and flips of a whole batch of images, decided only by each slot's draw."""

import math
from functools import cache
from typing import TypeVar

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from fedpipe.store.data import Pixels

Draws = TypeVar("Draws", np.ndarray, Tensor)


def crop_and_flip_choices(draws: Draws, padding: int) -> tuple[Draws, Draws, Draws]:
    """Return each crop's top and left in the padded image, and whether the crop is mirrored.

    `draws` is int64 `(batch,)`, and the three results have the same shape.
    """
    span = 2 * padding + 1
    return (draws >> 1) % span, (draws >> 32) % span, (draws & 1) == 1


def augment_tensor(images: Tensor, draws: Tensor, pixels: Pixels) -> Tensor:
    """Crop and flip `images`, `(batch, channels, height, width)`, on any device.

    All shapes are static and nothing synchronises with the host, so a CUDA graph can capture the
    call.
    """
    count, _, height, width = images.shape
    top, left, mirrored = crop_and_flip_choices(draws, pixels.crop_padding)
    if pixels.crop_padding:
        padded = torch.nn.functional.pad(images, (pixels.crop_padding,) * 4)
        windows = padded.unfold(2, height, 1).unfold(3, width, 1)
        images = windows[torch.arange(count, device=images.device), :, top, left]
    if pixels.flip:
        images = torch.where(mirrored.view(-1, 1, 1, 1), images.flip(3), images)
    return images


def augment_array(images: np.ndarray, draws: np.ndarray, pixels: Pixels) -> np.ndarray:
    """Do what `augment_tensor` does, with numpy, whose indexing is several times faster on a CPU.

    `images` may be overwritten.
    """
    top, left, mirrored = crop_and_flip_choices(draws, pixels.crop_padding)
    if pixels.crop_padding:
        images = _crop(images, top, left, pixels.crop_padding)
    if pixels.flip:
        # numpy copies a reversed axis byte by byte, and torch does not.
        images[mirrored] = torch.from_numpy(images[mirrored]).flip(3).numpy()
    return images


def _crop(images: np.ndarray, top: np.ndarray, left: np.ndarray, padding: int) -> np.ndarray:
    """Return the crops at `top` and `left` of the zero-padded `images`, without padding them.

    Each image is read whole from a shifted offset of the flat batch, and then zeroed where a
    neighbouring line or image shows through. That is one long copy per image, whereas padding and
    cropping take two short copies per line.
    """
    count, _, height, width = images.shape
    size = math.prod(images.shape[1:])
    margin = np.zeros(padding * (width + 1), images.dtype)
    flat = np.concatenate([margin, images.reshape(-1), margin])
    windows = np.ndarray((len(flat) - size + 1, size), flat.dtype, flat, strides=flat.strides * 2)
    crops = windows[np.arange(count) * size + top * width + left].reshape(images.shape)
    crops *= _visible_mask(height, width, padding)[top, left]
    return crops


@cache
def _visible_mask(height: int, width: int, padding: int) -> np.ndarray:
    """Return a mask that is 1 where a crop shows the image, and 0 where the crop shows padding.

    The mask is uint8 `(tops, lefts, 1, height, width)`.
    """
    padded = np.pad(np.ones((height, width), np.uint8), padding)
    return sliding_window_view(padded, (height, width))[:, :, None].copy()
