"""The sum of some rows' gradients, each first clipped by itself.

If all layers are known, one backward pass gives all the lengths (Bu et al., arXiv:2210.00038). Any
other model gets each row as a batch of its own, many at once if its engine stacks them.
"""

from contextlib import ExitStack
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.linalg import vector_norm
from torch.nn.functional import group_norm, pad

from fedpipe.data.batch.gather import Gatherer
from fedpipe.training.executor.engines.base import Engine
from fedpipe.training.executor.engines.dense import is_plain, is_weightless
from fedpipe.training.models.parameters import gradient_hooks, split_like
from fedpipe.training.models.resnet import ResidualBlock

_WEIGHTED = nn.Linear, nn.Conv2d, nn.GroupNorm
_OTHERS = nn.Sequential, ResidualBlock, nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d, nn.Dropout


def has_known_layers(model: nn.Module) -> bool:
    """Return whether the model keeps its rows apart, and uses each weight once, in a known way."""

    def is_known(layer: Any) -> bool:
        if type(layer) is nn.Conv2d:
            is_usual = (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros")
            return is_usual and not isinstance(layer.padding, str)
        is_listed = type(layer) in (*_WEIGHTED, *_OTHERS) or is_weightless(layer)
        return is_listed and not getattr(layer, "inplace", False)

    uses = [weight for _, weight in model.named_parameters(remove_duplicate=False)]
    if len(uses) > len(list(model.parameters())) or any(map(gradient_hooks, uses)):
        return False
    return all(is_known(layer) and is_plain(layer) for layer in model.modules())


class ClippedSums:
    def __init__(self, engine: Engine, rows_at_once: int) -> None:
        self._engine, self._parameters = engine, list(engine.parameters.values())
        self._by_layer = not (engine.stacked or engine.is_bf16) and has_known_layers(engine.model)
        self._at_once = rows_at_once if self._by_layer or engine.stacked else 1
        self._layers = [
            layer
            for layer in engine.model.modules()
            if isinstance(layer, _WEIGHTED) and any(p.requires_grad for p in layer.parameters())
        ]

    def __call__(
        self, y: Tensor, gather: Gatherer, rows: np.ndarray, draws: np.ndarray, limit: float
    ) -> Tensor:
        """Return the sum at the model `y`. Both are shaped `(parameters,)`."""
        engine, total = self._engine, torch.zeros_like(y)
        for start in range(0, len(rows), self._at_once):
            some = slice(start, start + self._at_once), *[None] * engine.stacked
            data, target = gather(rows[some], draws[some])
            if self._by_layer:
                self._add_by_layer(total, y, data, target, limit)
            else:
                g = engine.gradient(y.expand(len(rows[some]), -1), data, target, None)[0]
                total.addmv_(g.T, _factors(vector_norm(g, dim=1), limit))
        return total

    def _add_by_layer(
        self, total: Tensor, y: Tensor, data: Tensor, target: Tensor, limit: float
    ) -> None:
        calls: list[Any] = []
        with ExitStack() as hooks:
            for layer in self._layers:
                hooks.enter_context(layer.register_forward_hook(lambda *call: calls.append(call)))
            (scores,) = self._engine.forward(y[None], data[None])[0].scores
        losses = self._engine.objective.row_losses(scores, target)
        errors = torch.autograd.grad(losses.sum(), [output for _, _, output in calls])

        # A row's gradient by a parameter is one vector, or the outer product of two.
        found: dict[int, tuple[Tensor, ...]] = {}
        for (layer, (x,), _), d in zip(calls, errors, strict=True):
            found[id(layer.weight)], found[id(layer.bias)] = _row_gradients(layer, x.detach(), d)
        by_parameter = [found[id(p)] for p in self._parameters]
        lengths = [reduce(torch.mul, map(partial(vector_norm, dim=1), one)) for one in by_parameter]
        factors = _factors(vector_norm(torch.stack(lengths), dim=0), limit)
        for out, (d, *x) in zip(split_like(total, self._parameters), by_parameter, strict=True):
            if x:
                out.addmm_(d.T * factors, *x)
            else:
                out.view(-1).addmv_(d.T, factors)


def _factors(lengths: Tensor, limit: float) -> Tensor:
    return (limit / lengths).clamp_(max=1)


def _row_gradients(layer: Any, x: Tensor, d: Tensor) -> tuple[tuple[Tensor, ...], ...]:
    """Return those by the weight and by the bias, from the input and the output's gradient."""
    if isinstance(layer, nn.GroupNorm):
        scaled = d * group_norm(x, layer.num_groups, eps=layer.eps)
        return tuple((one[..., None].flatten(2).sum(2),) for one in (scaled, d))
    if d.ndim == 2:
        return (d, x), (d,)
    if isinstance(layer, nn.Linear):
        x, d = x.flatten(1, -2), d.flatten(1, -2).mT
    else:  # what `unfold` gives, in a third of its time
        above, left = layer.padding
        x = pad(x, (left, left, above, above)).contiguous()
        for axis, size, stride in zip((2, 3), layer.kernel_size, layer.stride, strict=True):
            x = x.unfold(axis, size, stride)
        x, d = x.permute(0, 1, 4, 5, 2, 3).reshape(len(x), -1, d[0, 0].numel()).mT, d.flatten(2)
    return ((d @ x).flatten(1),), (d.sum(2),)
