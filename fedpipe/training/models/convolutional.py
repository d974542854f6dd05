"""Small CNNs, from images `(batch, channels, height, width)` to scores `(batch, classes)`."""

import math
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field
from torch import nn

from fedpipe.data.federation import DataSpec
from fedpipe.errors import FedpipeError
from fedpipe.options import BelowOne, Count, Positive
from fedpipe.training.models.arguments import parse_model_arg, require_data
from fedpipe.training.models.dense import dense_layers

MIN_SIDE = 16


def lenet(spec: DataSpec, dropout: float = 0) -> nn.Module:
    return _two_convolutions(spec, (6, 16), (120, 84), dropout)


def cnn(
    spec: DataSpec,
    dropout: float = 0,
    channels: Sequence[int] = (32, 64),
    hidden: Sequence[int] = (512,),
    padding: int = 0,
) -> nn.Module:
    """Return PFLlib's CNN or, with `padding=2`, that of McMahan et al., arXiv:1602.05629."""
    channels = parse_model_arg("channels", list[Count], channels)
    if len(channels) != 2:
        raise FedpipeError("`channels` needs a number for each of the two convolutions.")
    hidden = parse_model_arg("hidden", list[Count], hidden)
    padding = parse_model_arg("padding", Annotated[int, Field(ge=0, le=4)], padding)
    return _two_convolutions(spec, channels, hidden, dropout, padding)


def cnn4(spec: DataSpec, width: float = 1) -> nn.Module:
    """Return HeteroFL's CNN (arXiv:2010.01264), with `width` times its channels."""
    require_data(spec, "images")
    width, depth = parse_model_arg("width", Positive, width), spec.shape[0]
    layers: list[nn.Module] = []
    for channels in (math.ceil(width * usual) for usual in (64, 128, 256, 512)):
        norm = nn.BatchNorm2d(channels, track_running_stats=False)
        layers += [nn.Conv2d(depth, channels, 3, padding=1), norm, nn.MaxPool2d(2), nn.ReLU()]
        depth = channels
    del layers[-2]  # the global mean takes the place of the last pooling
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(depth, spec.num_classes)
    return nn.Sequential(*layers, *head)


def dropout_cnn(spec: DataSpec, dropout: float = 0.5) -> nn.Module:
    """Return the CNN of Ozdayi et al., arXiv:2007.03767, with two 3×3 convolutions."""
    depth, *sides = _image_shape(spec)
    dropout = parse_model_arg("dropout", BelowOne, dropout)
    width = 64 * math.prod((side - 4) // 2 for side in sides)
    return nn.Sequential(
        *(nn.Conv2d(depth, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Dropout(dropout)),
        *dense_layers([width, 128, spec.num_classes], dropout=dropout),
    )


def _image_shape(spec: DataSpec) -> tuple[int, ...]:
    require_data(spec, "images")
    if min(sides := spec.shape[1:]) < MIN_SIDE:
        raise FedpipeError(
            f"this model needs images of {MIN_SIDE}×{MIN_SIDE} or more, not "
            f"{sides[0]}×{sides[1]}. Choose mlp or resnet20."
        )
    return spec.shape


def _two_convolutions(
    spec: DataSpec, channels: Sequence[int], hidden: Sequence[int], dropout: float, padding: int = 0
) -> nn.Module:
    """Return two 5×5 convolutions with max pooling, followed by dense layers."""
    depth, *sides = _image_shape(spec)
    layers: list[nn.Module] = []
    for width in channels:
        # ReLU commutes with max pooling, and after the pooling it has a quarter of the work.
        layers += [nn.Conv2d(depth, width, 5, padding=padding), nn.MaxPool2d(2), nn.ReLU()]
        depth, sides = width, [(side + 2 * padding - 4) // 2 for side in sides]
    widths = [depth * math.prod(sides), *hidden, spec.num_classes]
    return nn.Sequential(*layers, nn.Flatten(), *dense_layers(widths, dropout=dropout))
