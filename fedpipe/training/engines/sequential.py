"""A stack of one, which calls the module as any training loop would and so takes any module."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedpipe.training.engines.base import Engine
from fedpipe.training.objective import Objective
from fedpipe.training.parameters import pieces


class Sequential(Engine):
    stacks = False

    def __init__(
        self, model: nn.Module, objective: Objective, precision: str, channels_last: bool = False
    ) -> None:
        super().__init__(model, objective, precision)
        if channels_last:
            self.model.to(memory_format=torch.channels_last)
        for part in self.model.modules():
            if isinstance(part, _BatchNorm) and part.training:  # a frozen one stays so
                part.register_forward_pre_hook(self._spare_lone_rows)
            if isinstance(part, nn.RNNBase):
                part.flatten_parameters()
        self._leaves: list[Tensor] = list(self.parameters.values())
        self._g = self._leaves[0].new_empty(1, sum(one.numel() for one in self._leaves))
        self._g_pieces = pieces(self._g[0], self._leaves)
        self._y, self._y_pieces = self._g, self._g_pieces

    def gradient(
        self, y: Tensor, x: Any, target: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if y.data_ptr() != self._y.data_ptr():
            self._y, self._y_pieces = y, pieces(y[0], self._leaves)
        # Copied and not viewed, so that the module keeps the memory layout that suits it.
        with torch.no_grad():
            torch._foreach_copy_(self._leaves, self._y_pieces)
        loss = self.objective.mean(self.scores(self.model, x), target)
        gradients = torch.autograd.grad(loss, self._leaves, materialize_grads=True)
        with torch.no_grad():
            torch._foreach_copy_(
                self._g_pieces, [g.to_dense() if g.is_sparse else g for g in gradients]
            )
        return self._g, loss.detach()[None]

    def _spare_lone_rows(self, norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        # A pass may end in one row. torch refuses its statistics, so the running ones stand in.
        norm.training = self.model.training and inputs[0].numel() > inputs[0].shape[1]
