"""SCAFFOLD (Karimireddy et al., arXiv:1910.06378): d = g + λy − cᵢ + c.

The control variate cᵢ is the mean of client i's raw gradients in its latest round, and c is the
weighted mean of cᵢ over all N clients. `memory` holds each cᵢ and `state` holds c.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from fedpipe.training.api.algorithm import Algorithm, Direction, Local, Tensors
from fedpipe.training.api.part import argument
from fedpipe.training.api.round import BYTES_PER_NUMBER, Round

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(eq=False, repr=False)
class Corrected(Algorithm):
    """Corrects a client's gradients by a mean over clients, whose weights decide the objective."""

    corrections: Literal["weighted", "plain"] | None = argument(
        "Average the clients' gradients as `weighting` says (the default), or equally, as the "
        "papers do.",
        None,
    )

    sends_more = True

    def is_weighted(self, round: Round) -> bool:
        return self.corrections != "plain" and not round.population.weighs_equally

    def prepare(self, round: Round) -> None:
        size = BYTES_PER_NUMBER * len(round.x)
        round.count_bytes(up=size, down=size)  # a client's gradient, and the mean


class Scaffold(Corrected):
    needs_gradient = True

    def prepare(self, round: Round) -> None:
        super().prepare(round)
        if self.settings.init_corrections and "c" not in self.state:
            everyone, size = round.population, BYTES_PER_NUMBER * len(round.x)
            weights = everyone.sizes if self.is_weighted(round) else None
            self.state["c"] = round.measure(everyone.ids, False, weights) / self._total(round)
            round.count_bytes(up=size, down=size, clients=int(np.sum(everyone.rows.sizes > 0)))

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
        if self.is_weighted(round):
            change *= change.new_tensor(round.population.sizes(local.clients))[:, None]
        return {**super().report(round, local), "change": change.sum(0)}

    def aggregate(self, round: Round, sums: Tensors) -> Tensor:
        self.state["c"] = self.state.get("c", 0) + sums["change"] / self._total(round)
        return sums["move"]

    def _total(self, round: Round) -> int:
        """Return the sum of all clients' weights in c."""
        rows = round.population.rows
        return len(rows.values) if self.is_weighted(round) else len(rows)
