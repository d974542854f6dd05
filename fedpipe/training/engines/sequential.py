"""The engine for one client at a time. It calls the module directly, so any module works."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedpipe.training.engines.base import Engine
from fedpipe.training.objective import Objective
from fedpipe.training.parameters import split_like


class SequentialEngine(Engine):
    """`--engine sequential`. Every stack has one client, so `y` is shaped `(1, parameters)`."""

    stacked = False

    def __init__(
        self, model: nn.Module, objective: Objective, precision: str, channels_last: bool = False
    ) -> None:
        super().__init__(model, objective, precision)
        if channels_last:
            self.model.to(memory_format=torch.channels_last)
        for layer in self.model.modules():
            if isinstance(layer, _BatchNorm) and layer.training:  # a frozen layer stays frozen
                layer.register_forward_pre_hook(self._use_running_stats_for_one_row)
            if isinstance(layer, nn.RNNBase):
                layer.flatten_parameters()
        self._leaves: list[Tensor] = list(self.parameters.values())
        self._g = self._leaves[0].new_empty(1, sum(p.numel() for p in self._leaves))
        self._g_views = split_like(self._g[0], self._leaves)
        self._y, self._y_views = self._g, self._g_views

    def gradient(
        self, y: Tensor, data: Any, target: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if y.data_ptr() != self._y.data_ptr():
            self._y, self._y_views = y, split_like(y[0], self._leaves)
        # Copied and not viewed, so that the module keeps the memory layout that suits it.
        with torch.no_grad():
            torch._foreach_copy_(self._leaves, self._y_views)
        loss = self.objective.batch_loss(self.scores(self.model, data), target)
        gradients = torch.autograd.grad(loss, self._leaves, materialize_grads=True)
        with torch.no_grad():
            torch._foreach_copy_(
                self._g_views, [g.to_dense() if g.is_sparse else g for g in gradients]
            )
        return self._g, loss.detach()[None]

    def _use_running_stats_for_one_row(self, norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        # An epoch may end in a batch of one row, for which torch refuses to compute statistics.
        norm.training = self.model.training and inputs[0].numel() > inputs[0].shape[1]
