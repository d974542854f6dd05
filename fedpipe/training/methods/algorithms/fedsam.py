"""FedSAM (Qu et al., arXiv:2206.02618): step along the same batch's gradient at y + ρ·g/‖g‖."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from fedpipe.options import NonNegative
from fedpipe.training.api.algorithm import Algorithm
from fedpipe.training.api.part import argument

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.training.api.clients import Step


@dataclass(eq=False)
class FedSam(Algorithm):
    rho: NonNegative = argument("The radius ρ of the ascent step.", 0.05)

    def on_gradient(self, step: Step, g: Tensor) -> Tensor:
        length = g.norm(dim=1, keepdim=True).clamp_(min=1e-12)
        return step.gradient_at(step.y.addcdiv(g, length, value=self.rho))
