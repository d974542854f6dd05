"""FedDyn (Acar et al., arXiv:2111.04263): d = g + λy + α(y − x + hᵢ).

hᵢ is the sum of client i's past updates, and the next x is the cohort's mean model plus the mean of
hᵢ over all N clients, both weighted as `weighting` says. `memory` holds each hᵢ and `state` holds
their mean h.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fedpipe.options import Positive
from fedpipe.training.api.algorithm import Algorithm, Direction, Local, Tensors
from fedpipe.training.api.part import argument
from fedpipe.training.api.round import Round

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(eq=False)
class FedDyn(Algorithm):
    alpha: Positive = argument("The weight α of the dynamic regularizer.", 0.01)

    sends_more = True  # not in bytes, but h needs each client's plain update

    def prepare(self, round: Round) -> None:
        round.count_bytes(up=0)  # the server can derive `change` from the updates

    def inputs(self, round: Round, clients: np.ndarray) -> Tensors:
        return {"anchor": round.x - self.memory.read(clients)}

    def direction(self, d: Tensor, y: Tensor, given: Tensors) -> Direction:
        return Direction(d.add_(y - given["anchor"], alpha=self.alpha))

    def report(self, round: Round, local: Local) -> Tensors:
        delta = local.y - round.x
        self.memory.write(local.clients, self.memory.read(local.clients) + delta)
        if round.population.weighs_equally:
            return {"move": -(local.p @ delta), "change": delta.sum(0)}
        sizes = delta.new_tensor(round.population.sizes(local.clients))
        return {"move": -(local.p @ delta), "change": sizes @ delta}

    def aggregate(self, round: Round, sums: Tensors) -> Tensor:
        rows = round.population.rows
        total = len(rows) if round.population.weighs_equally else len(rows.values)
        self.state["h"] = self.state.get("h", 0) + sums["change"] / total
        return sums["move"] - self.state["h"]
