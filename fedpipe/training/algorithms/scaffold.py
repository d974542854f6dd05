"""SCAFFOLD (Karimireddy et al., arXiv:1910.06378): d = g + λy − cᵢ + c.

The control variate cᵢ is the mean of client i's raw gradients in its latest round, and c is the
mean of cᵢ over all N clients. `memory` holds each cᵢ and `state` holds c, shaped `(parameters,)`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from fedpipe.options import Flag, Option, Options
from fedpipe.training.algorithms.base import Algorithm, Direction, Local, Round, Tensors

if TYPE_CHECKING:
    from torch import Tensor


class Scaffold(Algorithm):
    needs_gradient = True
    needs_memory = True
    options: ClassVar[Options] = {
        "init_corrections": Option(
            Flag(), "Start the control variates from gradients at the first model, not at 0.", False
        )
    }

    def prepare(self, round: Round) -> None:
        if self.settings.init_corrections and "c" not in self.state:
            all_clients = np.arange(round.num_clients)
            self.state["c"] = round.measure(all_clients, pooled=False) / round.num_clients

    def inputs(self, round: Round, clients: np.ndarray) -> Tensors:
        # Until c exists, the round is the same as FedAvg's.
        if (c := self.state.get("c")) is None:
            return {}
        return {"correction": c - self.memory.read(clients), "c": c}

    def direction(self, d: Tensor, y: Tensor, given: Tensors) -> Direction:
        return Direction(d, given.get("correction"))

    def report(self, round: Round, local: Local) -> Tensors:
        change = local.gradient - self.memory.read(local.clients)
        self.memory.write(local.clients, local.gradient)
        return {**super().report(round, local), "change": change.sum(0)}

    def aggregate(self, round: Round, sums: Tensors) -> Tensor:
        self.state["c"] = self.state.get("c", 0) + sums["change"] / round.num_clients
        return sums["move"]
