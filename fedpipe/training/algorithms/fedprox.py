"""FedProx (Li et al., arXiv:1812.06127): d = g + λy + μ(y − x)."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from fedpipe.options import Number, Option, Options
from fedpipe.training.algorithms.base import Algorithm, Direction, Round, Tensors

if TYPE_CHECKING:
    from torch import Tensor


class FedProx(Algorithm):
    options: ClassVar[Options] = {
        "prox_mu": Option(Number(at_least=0), "The weight μ of FedProx's proximal term.", 0.01)
    }

    def inputs(self, round: Round, clients: np.ndarray) -> Tensors:
        return {"x": round.x}

    def direction(self, d: Tensor, y: Tensor, given: Tensors) -> Direction:
        return Direction(d.add(y - given["x"], alpha=self.settings.prox_mu))
