"""Turns each image of a batch by an angle of its own."""

import torch
from torch import Tensor


def rotate(images: Tensor, turns: Tensor, mode: str = "bilinear") -> Tensor:
    """Turn uint8 `images`, `(batch, channels, height, width)`, anticlockwise about their centres.

    `turns` holds each angle's cosine and sine, `(batch, 2)`. Pixels are interpolated by `mode` and
    rounded, so an angle of 0 changes nothing, and what comes into view is black. All shapes are
    static and nothing synchronises with the host, so a CUDA graph can capture the call.
    """
    height, width = images.shape[2:]
    cos, sin = turns[:, :, None, None].unbind(1)
    # Twice each pixel's distance from the centre. `affine_grid` would use a matrix product, whose
    # rounding depends on the run's precision.
    x = torch.arange(1 - width, width, 2, device=images.device)
    y = torch.arange(1 - height, height, 2, device=images.device)[:, None]
    sources = (x * cos - y * sin).div_(width), (x * sin + y * cos).div_(height)
    grid = torch.stack(sources, dim=-1)
    turned = torch.nn.functional.grid_sample(images.float(), grid, mode, align_corners=False)
    return turned.round_().byte()
