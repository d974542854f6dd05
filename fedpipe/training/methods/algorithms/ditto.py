"""Ditto (Li et al., arXiv:2012.04221): FedAvg, and beside it a model v for each client.

v steps along g(v) + λ(v − x) on the same batches, and is what the client is scored with. `memory`
holds each v.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from fedpipe.options import NonNegative
from fedpipe.training.api.algorithm import Algorithm, Direction, Tensors
from fedpipe.training.api.part import argument
from fedpipe.training.api.round import Round

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.training.api.clients import Stack


@dataclass(eq=False)
class Ditto(Algorithm):
    lam: NonNegative = argument("The weight λ that draws v towards x.", 1.0)

    rereads_rows = True

    def on_train(self, round: Round, stack: Stack) -> None:
        own = stack.fork().recall(self.memory)
        own.given["x"] = round.x
        own.train()
        own.keep(self.memory)
        stack.train()

    def direction(self, d: Tensor, y: Tensor, given: Tensors) -> Direction:
        return Direction(d.add_(y - given["x"], alpha=self.lam) if "x" in given else d)

    def on_evaluate(self, round: Round, stack: Stack) -> None:
        stack.recall(self.memory, default=stack)

    evaluates_from_memory = True
