"""The engine for one client at a time. It calls the module directly, so any module works."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedpipe.errors import FedpipeError
from fedpipe.training.api.clients import Outputs
from fedpipe.training.executor.engines.base import (
    DEFAULT_WIRING,
    Engine,
    Names,
    Wiring,
    map_batch,
)
from fedpipe.training.executor.objective import Objective
from fedpipe.training.models.parameters import split_like

_REMEMBERED_MODELS = 3


class SequentialEngine(Engine):
    """`--engine sequential`. Every stack has one client, so `y` is shaped `(1, parameters)`."""

    stacked = False

    def __init__(
        self,
        model: nn.Module,
        objective: Objective,
        precision: str,
        channels_last: bool = False,
        wiring: Wiring = DEFAULT_WIRING,
    ) -> None:
        super().__init__(model, objective, precision, wiring)
        self._changes_weights = wiring.changes_weights
        if channels_last:
            self.model.to(memory_format=torch.channels_last)
        for name, layer in self.model.named_modules():
            if isinstance(layer, _BatchNorm) and layer.running_mean is None:
                layer.register_forward_pre_hook(partial(_refuse_one_row, name))
            elif isinstance(layer, _BatchNorm):
                layer.register_forward_pre_hook(_use_running_stats_for_one_row)
                layer.register_forward_hook(_resume_training)
            if isinstance(layer, nn.RNNBase):
                layer.flatten_parameters()
        self._leaves: list[Tensor] = list(self.parameters.values())
        self._g = self._leaves[0].new_empty(1, sum(p.numel() for p in self._leaves))
        self._g_views = split_like(self._g[0], self._leaves)
        # By address. A few, because a method may alternate between models, as MOON does.
        self._views_of: dict[int, list[Tensor]] = {}

    def gradient(
        self, y: Tensor, data: Any, target: Tensor, mask: Tensor | None, only: Names = None
    ) -> tuple[Tensor, Tensor]:
        loss = self.objective.batch_loss(self._call(y, data), target)
        # Hooked features would keep this step's autograd graph alive, and with it gradient nodes
        # of the current stream, which a later capture on another stream must not meet.
        self._take_features()
        self._differentiate(loss, self._leaves, self._g_views, only)
        return self._g, loss.detach()[None]

    def forward(self, y: Tensor, data: Any) -> tuple[Outputs, list[Tensor]]:
        scores = self._call(y, map_batch(lambda tensor: tensor[0], data))
        features = {key: self._widened(t)[None] for key, t in self._take_features().items()}
        return Outputs(scores[None], features), self._leaves

    def losses(self, scores: Tensor, target: Tensor, mask: Tensor | None) -> Tensor:
        return self.objective.batch_loss(scores[0], target[0])[None]

    def _room_for_gradient(self, y: Tensor, keep: bool) -> tuple[Tensor, list[Tensor]]:
        return super()._room_for_gradient(y, keep) if keep else (self._g, self._g_views)

    def _call(self, y: Tensor, data: Any) -> Tensor:
        if (views := self._views_of.get(y.data_ptr())) is None:
            if len(self._views_of) == _REMEMBERED_MODELS:
                self._views_of.clear()
            views = self._views_of[y.data_ptr()] = split_like(y.detach()[0], self._leaves)
        # Copied and not viewed, so that the module keeps the memory layout that suits it.
        with torch.no_grad():
            torch._foreach_copy_(self._leaves, views)
        scores = self.call_model(data)
        if self._changes_weights and self.model.training:
            with torch.no_grad():
                torch._foreach_copy_(views, self._leaves)
        return scores


def _use_running_stats_for_one_row(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    # An epoch may end in a batch of one row, for which torch refuses to compute statistics.
    if norm.training and inputs[0].numel() == inputs[0].shape[1]:
        vars(norm).update(training=False, _is_paused=True)


def _resume_training(norm: nn.Module, *_: Any) -> None:
    if vars(norm).pop("_is_paused", False):
        norm.training = True


def _refuse_one_row(name: str, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    if inputs[0].numel() == inputs[0].shape[1]:
        raise FedpipeError(
            f"the batch norm {name!r} keeps no running statistics, so it cannot normalize a batch "
            "of one row, and a client's rows or the test rows end in one. Set "
            "`track_running_stats=True`, or use a layer or group norm."
        )
