"""EPISODE (Crawshaw, Bao and Liu, 2023): d = g + λy − Gᵢ + G, clipped if ‖G‖ > γ/η.

Gᵢ is client i's gradient at x, computed afresh in each round, and G is the cohort's mean of Gᵢ.
`memory` holds each Gᵢ and `state` holds G, shaped `(parameters,)`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fedpipe.training.api.algorithm import Direction, Tensors
from fedpipe.training.api.round import Round
from fedpipe.training.methods.algorithms.scaffold import Corrected, Scaffold

if TYPE_CHECKING:
    from torch import Tensor


class Episode(Corrected):
    rereads_rows = True

    def prepare(self, round: Round) -> None:
        super().prepare(round)
        if self.is_weighted(round):
            self.state["G"] = round.measure(round.cohort, pooled=True, weights=round.weights)
        else:
            self.state["G"] = round.measure(round.cohort, pooled=True) / len(round.cohort)

    def inputs(self, round: Round, clients: np.ndarray) -> Tensors:
        return {"correction": self.state["G"] - self.memory.read(clients), "G": self.state["G"]}

    def direction(self, d: Tensor, y: Tensor, given: Tensors) -> Direction:
        return Direction(d, given["correction"], z=given["G"])

    def aggregate(self, round: Round, sums: Tensors) -> Tensor:
        self.memory.clear()
        return sums["move"]


class EpisodePlusPlus(Scaffold):
    """EPISODE++ (Crawshaw, Bao and Liu, 2023): SCAFFOLD, with steps clipped if ‖c‖ > γ/η."""

    def direction(self, d: Tensor, y: Tensor, given: Tensors) -> Direction:
        return Direction(d, given.get("correction"), z=given.get("c"))
