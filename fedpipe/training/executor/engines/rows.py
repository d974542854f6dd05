"""The sum of some rows' gradients, each first clipped by itself.

For a plain series of layers, one backward pass gives all the lengths (Bu et al., arXiv:2210.00038).
Any other model gets each row as a batch of its own, many at once if its engine stacks them.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.linalg import vector_norm
from torch.nn.functional import pad

from fedpipe.data.batch.gather import Gatherer
from fedpipe.training.executor.engines.base import Engine
from fedpipe.training.executor.engines.dense import is_dense
from fedpipe.training.models.parameters import load_vector, split_like

_WEIGHTED = nn.Linear, nn.Conv2d


def is_series(model: Any) -> bool:
    """Return whether each layer keeps the rows apart, and has weights only in a known way."""

    def is_known(layer: Any) -> bool:
        if type(layer) is not nn.Conv2d:
            return type(layer) in (nn.MaxPool2d, nn.AvgPool2d, nn.Dropout)
        is_usual = (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros")
        trains = [p.requires_grad for p in layer.parameters()] == [True, True]
        return is_usual and trains and not isinstance(layer.padding, str)

    if not is_dense(model, is_known) or any(getattr(layer, "inplace", False) for layer in model):
        return False
    weights = list(model.parameters())
    is_untied = len(weights) == 2 * sum(isinstance(layer, _WEIGHTED) for layer in model)
    return is_untied and not any(weight._backward_hooks for weight in weights)


class ClippedSums:
    def __init__(self, engine: Engine, rows_at_once: int) -> None:
        self._engine, self._parameters = engine, list(engine.parameters.values())
        self._by_layer = not (engine.stacked or engine.is_bf16) and is_series(engine.model)
        self._at_once = rows_at_once if self._by_layer or engine.stacked else 1

    def __call__(
        self, y: Tensor, gather: Gatherer, rows: np.ndarray, draws: np.ndarray, limit: float
    ) -> Tensor:
        """Return the sum at the model `y`. Both are shaped `(parameters,)`."""
        engine, total = self._engine, torch.zeros_like(y)
        if self._by_layer:
            load_vector(self._parameters, y)
        for start in range(0, len(rows), self._at_once):
            some = slice(start, start + self._at_once), *[None] * engine.stacked
            data, target = gather(rows[some], draws[some])
            if self._by_layer:
                self._add_by_layer(total, data, target, limit)
            else:
                g = engine.gradient(y.expand(len(rows[some]), -1), data, target, None)[0]
                total.addmv_(g.T, _factors(vector_norm(g, dim=1), limit))
        return total

    def _add_by_layer(self, total: Tensor, x: Tensor, target: Tensor, limit: float) -> None:
        layers, inputs, outputs = [], [], []
        for layer in self._engine.model.children():
            before, x = x, layer(x)
            if isinstance(layer, _WEIGHTED):
                layers.append(layer)
                inputs.append(before.detach())
                outputs.append(x)
        errors = torch.autograd.grad(self._engine.objective.row_losses(x, target).sum(), outputs)

        # A row's gradient by a parameter is `values`, or its outer product with `inputs`.
        found: dict[int, tuple[Tensor, Tensor | None]] = {}
        for layer, a, d in zip(layers, inputs, errors, strict=True):
            if d.ndim == 2:
                found[id(layer.weight)], found[id(layer.bias)] = (d, a), (d, None)
                continue
            if isinstance(layer, nn.Conv2d):
                a, d = _patches(layer, a).mT, d.flatten(2)
            else:
                a, d = a.flatten(1, -2), d.flatten(1, -2).mT
            found[id(layer.weight)] = (d @ a).flatten(1), None
            found[id(layer.bias)] = d.sum(2), None
        lengths = [
            vector_norm(values, dim=1) * (1 if a is None else vector_norm(a, dim=1))
            for values, a in found.values()
        ]
        factors = _factors(vector_norm(torch.stack(lengths), dim=0), limit)
        for p, out in zip(self._parameters, split_like(total, self._parameters), strict=True):
            values, a = found[id(p)]
            if a is None:
                out.view(-1).addmv_(values.T, factors)
            else:
                out.addmm_(values.T * factors, a)


def _factors(lengths: Tensor, limit: float) -> Tensor:
    return (limit / lengths).clamp_(max=1)


def _patches(layer: Any, x: Tensor) -> Tensor:
    """Return what `unfold` does, in a third of its time: `(batch, kernel's inputs, places)`."""
    above, left = layer.padding
    x = pad(x, (left, left, above, above)).contiguous()
    for axis, size, stride in zip((2, 3), layer.kernel_size, layer.stride, strict=True):
        x = x.unfold(axis, size, stride)
    return x.permute(0, 1, 4, 5, 2, 3).reshape(len(x), layer.weight[0].numel(), -1)
