"""Minibatch SGD: clients only compute gradients at x, and the server steps along their mean."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from fedpipe.training.api.algorithm import Algorithm, Local, Tensors, clip_factor
from fedpipe.training.api.round import Round

if TYPE_CHECKING:
    from torch import Tensor


class Minibatch(Algorithm):
    moves = False
    needs_gradient = True
    sends_more = True
    fixed_settings: ClassVar[Mapping[str, Any]] = {"local_opt": "sgd"}

    def report(self, round: Round, local: Local) -> Tensors:
        return {"g": local.p @ local.gradient}

    def aggregate(self, round: Round, sums: Tensors) -> Tensor:
        d = sums["g"] + self.settings.weight_decay * round.x
        return round.lr * d * (clip_factor(self.settings, d) if self.settings.clip else 1)
