"""q-FedAvg, for q-FFL (Li et al., arXiv:1905.10497): clients with a high loss count more.

With Fᵢ the loss of client i at x, and gᵢ = (x − yᵢ)/η,

    x ← x − Σpᵢ·Fᵢ^q·gᵢ / Σpᵢ(q·Fᵢ^(q−1)·‖gᵢ‖² + Fᵢ^q/η)
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.options import NonNegative
from fedpipe.training.api.algorithm import Algorithm, Local, Tensors, because
from fedpipe.training.api.part import argument
from fedpipe.training.api.round import Round

if TYPE_CHECKING:
    from torch import Tensor

_TINY = 1e-10  # added to each loss, as in the authors' code


@dataclass(eq=False)
class Qffl(Algorithm):
    q: NonNegative = argument("The power q of a client's loss in its weight. 0 is FedAvg.", 1.0)

    sends_more = rereads_rows = True
    refuses = because("its clients send their losses", "dp_clip")

    def prepare(self, round: Round) -> None:
        round.count_bytes(up=0)  # the server can derive `h` from the updates and the losses

    def run_round(self, round: Round) -> None:
        self._losses = np.zeros(round.num_clients)
        found = round.ask(lambda client: client.loss_on_rows().item(), round.cohort)
        if min(found) < 0:
            raise FedpipeError("`algorithm` qffl takes powers of the losses, and one is negative.")
        self._losses[round.cohort] = np.add(found, _TINY)
        self._highest = self._losses.max()  # dividing by it keeps a large power finite
        super().run_round(round)

    def report(self, round: Round, local: Local) -> Tensors:
        losses, moves = self._losses[local.clients], round.x - local.y
        weights = local.p * moves.new_tensor((losses / self._highest) ** self.q)
        factors = moves.new_tensor(self.q / (losses * (round.lr or 1)))
        return {"move": weights @ moves, "h": weights @ (1 + factors * moves.square_().sum(1))}

    def aggregate(self, round: Round, sums: Tensors) -> Tensor:
        return sums["move"] / sums["h"]
