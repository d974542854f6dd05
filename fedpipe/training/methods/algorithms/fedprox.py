"""FedProx (Li et al., arXiv:1812.06127): d = g + λy + μ(y − x)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fedpipe.training.api.algorithm import Algorithm, Direction, Tensors
from fedpipe.training.api.round import Round

if TYPE_CHECKING:
    from torch import Tensor


class FedProx(Algorithm):
    def inputs(self, round: Round, clients: np.ndarray) -> Tensors:
        return {"x": round.x}

    def direction(self, d: Tensor, y: Tensor, given: Tensors) -> Direction:
        return Direction(d.add(y - given["x"], alpha=self.settings.prox_mu))
