"""Distributed stochastic heavy ball (Allouah et al., arXiv:2302.01772), made for robust rules.

A client takes one batch at x, sets m ← βm + (1 − β)(g + λx) and sends −ηm. `memory` holds each m.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from fedpipe.options import BelowOne
from fedpipe.training.api.algorithm import Algorithm, clip_factor
from fedpipe.training.api.part import argument
from fedpipe.training.api.round import Round

if TYPE_CHECKING:
    from fedpipe.training.api.clients import Stack


@dataclass(eq=False)
class HeavyBall(Algorithm):
    beta: BelowOne = argument("The momentum β across rounds.", 0.9)

    fixed_settings: ClassVar[Mapping[str, Any]] = {
        "local_steps": 1,
        "local_epochs": None,
        "momentum": 0.0,
        "local_opt": "sgd",
    }

    def on_train(self, round: Round, stack: Stack) -> None:
        g = stack.mean_gradient().add(stack.y, alpha=self.settings.weight_decay)
        if self.settings.clip:
            g *= clip_factor(self.settings, g)
        m = self.memory.read(stack.clients, g.new_zeros(g.shape[1])).lerp_(g, 1 - self.beta)
        self.memory.write(stack.clients, m)
        stack.y.sub_(m, alpha=round.lr)
