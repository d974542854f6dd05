"""A small U-Net (Ronneberger et al., arXiv:1505.04597), with group norm, for images of any size.

It maps `(batch, channels, height, width)` to scores `(batch, classes, height, width)`.
"""

import math
from collections.abc import Sequence
from itertools import pairwise, starmap

import torch
from torch import Tensor, nn

from fedpipe.data.federation import DataSpec
from fedpipe.options import Count
from fedpipe.training.models.arguments import parse_model_arg, require_data


class UNet(nn.Module):
    def __init__(self, inputs: int, channels: Sequence[int], classes: int) -> None:
        super().__init__()
        rising = list(pairwise(reversed(channels)))
        self.down = nn.ModuleList(starmap(_block, pairwise([inputs, *channels])))
        self.up = nn.ModuleList(nn.ConvTranspose2d(deep, width, 2, 2) for deep, width in rising)
        self.merge = nn.ModuleList(_block(2 * width, width) for _, width in rising)
        self.head = nn.Conv2d(channels[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        levels: list[Tensor] = []
        for block in self.down:
            levels.append(
                x := block(nn.functional.max_pool2d(x, 2, ceil_mode=True) if levels else x)
            )
        for up, merge, skip in zip(self.up, self.merge, levels[-2::-1], strict=True):
            # An odd side was rounded up on the way down.
            x = merge(torch.cat([skip, up(x)[..., : skip.shape[2], : skip.shape[3]]], 1))
        return self.head(x)


def _block(inputs: int, width: int) -> nn.Module:
    layers: list[nn.Module] = []
    for depth in inputs, width:
        convolution = nn.Conv2d(depth, width, 3, padding=1, bias=False)
        layers += [convolution, nn.GroupNorm(math.gcd(2, width), width), nn.ReLU()]
    return nn.Sequential(*layers)


def unet(spec: DataSpec, channels: Sequence[int] = (16, 32, 64)) -> nn.Module:
    """`channels` has the width of each level. Each has half the resolution of the one before."""
    require_data(spec, "images", task="segmentation")
    return UNet(spec.shape[0], parse_model_arg("channels", list[Count], channels), spec.num_classes)
