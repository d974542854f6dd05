"""FedNova (Wang et al., arXiv:2007.07481): x ← x − (Σpᵢaᵢ)·Σpᵢ(x − yᵢ)/aᵢ.

aᵢ is the effective number of client i's local steps: the distance that τᵢ steps with momentum ρ
cover, in units of one plain step, if the gradient is constant. `a` is shaped `(clients,)`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from fedpipe.training.api.algorithm import Algorithm, Local, Tensors
from fedpipe.training.api.round import Round

if TYPE_CHECKING:
    from torch import Tensor


class FedNova(Algorithm):
    fixed_settings: ClassVar[Mapping[str, Any]] = {"local_opt": "sgd"}  # aᵢ is derived for SGD
    sends_more = True

    def report(self, round: Round, local: Local) -> Tensors:
        rho, tau = self.settings.momentum, local.steps.double()
        a = ((tau - rho * (1 - rho**tau) / (1 - rho)) / (1 - rho)).to(local.p.dtype)
        return {"a": local.p @ a, "move": (local.p / a) @ (round.x - local.y)}

    def aggregate(self, round: Round, sums: Tensors) -> Tensor:
        return sums["a"] * sums["move"]
