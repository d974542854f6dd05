"""The stacked engine for a plain series of linear layers, as batched products without vmap.

It computes what vmap does, whose own Python would be most of such a small model's step.
"""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from fedpipe.training.api.clients import Outputs
from fedpipe.training.executor.engines.vmap import VmapEngine
from fedpipe.training.models.dense import Standardize

_ELEMENTWISE = nn.ReLU, nn.Tanh, nn.Sigmoid, nn.GELU, Standardize


def is_weightless(layer: nn.Module) -> bool:
    """Return whether `layer` flattens each row, or acts on each number alone."""
    if type(layer) is nn.Flatten:
        return (layer.start_dim, layer.end_dim) == (1, -1)
    return type(layer) in _ELEMENTWISE


def is_plain(layer: nn.Module) -> bool:
    hooks = (value for name, value in vars(layer).items() if name.endswith("_hooks"))
    return not any(hooks) and "forward" not in vars(layer)


def is_dense(model: nn.Module) -> bool:
    """Return whether `DenseEngine` knows all that `model` does, with no subclass or hook."""

    def is_known(layer: nn.Module) -> bool:
        if type(layer) is nn.Linear:
            return [p.requires_grad for p in layer.parameters()] == [True, True]
        return is_weightless(layer)

    if type(model) is not nn.Sequential or len(set(model)) < len(model):
        return False
    return all(map(is_known, model)) and all(map(is_plain, model.modules()))


class DenseEngine(VmapEngine):
    @cached_property
    def _layers(self) -> list[tuple[str, nn.Module]]:
        return list(self.model.named_children())

    def forward(self, y: Tensor, data: Any) -> tuple[Outputs, list[Tensor]]:
        if data.ndim > 3 and type(self._layers[0][1]) is not nn.Flatten:
            return super().forward(y, data)
        leaves = self._leaves_of(y)
        return Outputs(self.scores(self._batched, leaves, data), {}), leaves

    def _batched(self, leaves: list[Tensor], x: Tensor) -> Tensor:
        for name, layer in self._layers:
            if type(layer) is nn.Linear:
                weight = leaves[self._index_by_name[f"{name}.weight"]]
                bias = leaves[self._index_by_name[f"{name}.bias"]]
                x = torch.bmm(x, weight.mT).add_(bias.unsqueeze(1))
            else:
                x = x.flatten(2) if type(layer) is nn.Flatten else layer.forward(x)
        return x
