"""Training without a server: each client averages with its neighbours in the `topology`.

`state` holds each client's model y, and u is the update of its local steps. The server's model is
the mean of all y, and is only scored.

- Decentralised SGD (Lian et al., arXiv:1705.09056): y ← W(y + u).
- Gradient tracking (Liu et al., arXiv:2301.01313): y ← W(y + u + c), and c ← W(c + u) − u.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.training.api.algorithm import SERVER_OPTIMIZER, Algorithm, because
from fedpipe.training.api.round import BYTES_PER_NUMBER, Round
from fedpipe.training.methods.topology import Gossip

if TYPE_CHECKING:
    from torch import Tensor

_EVERYONE = "all clients take part in every round"


class Dsgd(Algorithm):
    sends_more = True
    fixed_settings: ClassVar[Mapping[str, Any]] = {"weighting": "uniform"}
    refuses = (
        because(_EVERYONE, "clients_per_round", "sampling", "client_dropout")
        | because("it has no server", *SERVER_OPTIMIZER)
        | because("neighbours exchange whole models", "compress")
    )
    _exchanges = 1

    def on_setup(self, round: Round) -> None:
        self._mix = Gossip(round, self.settings.topology, self.settings.seed)

    def run_round(self, round: Round) -> None:
        ids = round.population.ids  # a client without rows still passes models on
        if len(round.cohort) < np.count_nonzero(round.population.rows.sizes):
            raise FedpipeError(f"`cohorts` must list everyone, as {_EVERYONE}.")
        y = self.state.get("y", round.x.expand(len(ids), -1))
        y = self.state["y"] = self._next(y, round.train(ids, start=y, each=True)["move"])
        round.step(round.x - (mean := y.mean(0)))
        # In pieces, which needs no second copy of all models.
        round.log(consensus=sum(rows.sub(mean).square_().sum() for rows in y.split(16)) / len(y))
        # `train` has counted one model each way for each client.
        size, more = BYTES_PER_NUMBER * len(mean), self._exchanges * self._mix.messages
        round.count_bytes(up=size, down=size, clients=more - len(round.cohort))

    def _next(self, y: Tensor, moves: Tensor) -> Tensor:
        """`moves` is −u, and may be overwritten."""
        import torch

        return self._mix(torch.sub(y, moves, out=moves))


class GradientTracking(Dsgd):
    _exchanges = 2

    def _next(self, y: Tensor, moves: Tensor) -> Tensor:
        tracked = self.state.get("c", 0) - moves
        self.state["c"] = self._mix(tracked.clone()).add_(moves)
        return self._mix(tracked.add_(y))
