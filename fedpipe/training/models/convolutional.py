"""Small networks of two 5×5 convolutions."""

import math
from collections.abc import Sequence

from torch import nn

from fedpipe.data.federation import DataSpec
from fedpipe.errors import FedpipeError
from fedpipe.training.models.arguments import require
from fedpipe.training.models.dense import dense_layers

LEAST_SIDE = 16


def lenet(spec: DataSpec, dropout: float = 0) -> nn.Module:
    return _two_convolutions(spec, (6, 16), (120, 84), dropout)


def cnn(spec: DataSpec, dropout: float = 0) -> nn.Module:
    """After McMahan et al., arXiv:1602.05629."""
    return _two_convolutions(spec, (32, 64), (512,), dropout)


def _two_convolutions(
    spec: DataSpec, channels: Sequence[int], hidden: Sequence[int], dropout: float
) -> nn.Module:
    require(spec, "images")
    depth, *sides = spec.shape
    if min(sides) < LEAST_SIDE:
        raise FedpipeError(
            f"this model needs images of {LEAST_SIDE}×{LEAST_SIDE} or more, not "
            f"{sides[0]}×{sides[1]}. Choose mlp or resnet20."
        )
    layers: list[nn.Module] = []
    for width in channels:
        # ReLU commutes with the maximum, and after it has a quarter of the work.
        layers += [nn.Conv2d(depth, width, 5), nn.MaxPool2d(2), nn.ReLU()]
        depth, sides = width, [(side - 4) // 2 for side in sides]
    widths = [depth * math.prod(sides), *hidden, spec.num_classes]
    return nn.Sequential(*layers, nn.Flatten(), *dense_layers(widths, dropout=dropout))
