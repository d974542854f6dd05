"""Fully connected models, from inputs `(batch, *features)` to scores `(batch, classes)`."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from fedpipe.data.federation import DataSpec
from fedpipe.options import BelowOne, Count
from fedpipe.training.models.arguments import (
    parse_model_arg,
    require_data,
)


class Standardize(nn.Module):
    """Scales each column of `(batch, width)` to mean 0 and variance 1. model.pt holds the scales.

    Columns come in any unit, and without scaling no single learning rate would suit them all.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))

    def fit(self, rows: Tensor) -> None:
        """Measure the mean and standard deviation of `rows`, shaped `(rows, width)`."""
        varies = (rows != rows[0]).any(0)
        std, mean = torch.std_mean(rows.double(), dim=0, correction=0)
        self.mean.copy_(mean)
        self.std.copy_(std.where(varies, 1))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std


def pair_features(u: Tensor, v: Tensor) -> Tensor:
    """Return [u, v, |u−v|, u·v] for two texts' vectors, as InferSent classifies pairs."""
    return torch.cat([u, v, (u - v).abs(), u * v], dim=1)


class PairFeatures(nn.Module):
    """Maps two vectors end to end, `(batch, 2 * width)`, to their `pair_features`."""

    def forward(self, x: Tensor) -> Tensor:
        return pair_features(*x.chunk(2, dim=1))


def dense_layers(
    widths: Sequence[int], activation: Callable[[], nn.Module] = nn.ReLU, dropout: float = 0
) -> list[nn.Module]:
    """Return linear layers of the sizes `widths`, with an activation and dropout between them."""
    rate = parse_model_arg("dropout", BelowOne, dropout)
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        if layers:
            layers += [activation(), nn.Dropout(rate)] if rate else [activation()]
        layers.append(nn.Linear(inputs, outputs))
    return layers


def linear(spec: DataSpec) -> nn.Module:
    return mlp(spec, hidden=())


def mlp(spec: DataSpec, hidden: Sequence[int] = (200, 200), dropout: float = 0) -> nn.Module:
    require_data(spec, "images", "features")
    hidden = parse_model_arg("hidden", list[Count], hidden)
    pairs = [PairFeatures()] if spec.num_fields == 2 else []
    widths = [math.prod(spec.shape) * (2 if pairs else 1), *hidden, spec.num_classes]
    first = nn.Flatten() if spec.kind == "images" else Standardize(widths[0])
    return nn.Sequential(*pairs, first, *dense_layers(widths, dropout=dropout))
