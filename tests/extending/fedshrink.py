"""FedShrink: the server moves only a fraction of the way to the clients' mean."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from fedpipe.options import Positive
from fedpipe.training.api.algorithm import Algorithm, Tensors
from fedpipe.training.api.part import argument
from fedpipe.training.api.round import Round

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(eq=False)
class FedShrink(Algorithm):
    shrink: Positive = argument("The fraction.", 0.5)

    def aggregate(self, round: Round, sums: Tensors) -> Tensor:
        return self.shrink * sums["move"]
