"""FedShrink: the server moves only a fraction of the way to the clients' mean."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from fedpipe.options import Number, Option, Options
from fedpipe.training.algorithms.base import Algorithm, Round, Tensors

if TYPE_CHECKING:
    from torch import Tensor


class FedShrink(Algorithm):
    options: ClassVar[Options] = {"shrink": Option(Number(above=0), "FedShrink's fraction.", 0.5)}

    def aggregate(self, round: Round, sums: Tensors) -> Tensor:
        return self.settings.shrink * sums["move"]
