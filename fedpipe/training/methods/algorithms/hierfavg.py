"""HierFAVG (Liu et al., arXiv:1905.06641): edges average their clients, and the server the edges.

Each edge has a block of consecutive clients. `bytes_up` and `bytes_down` are those of both levels.
"""

from dataclasses import dataclass

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.options import Count
from fedpipe.training.api.algorithm import ONE_TRAINING, Algorithm, because
from fedpipe.training.api.part import argument
from fedpipe.training.api.round import BYTES_PER_NUMBER, Round


@dataclass(eq=False)
class HierFavg(Algorithm):
    edges: Count = argument("The number of groups.", 2)
    edge_rounds: Count = argument("How often a group averages for each time of the server.", 2)

    refuses = because("the updates meet in several averages", *ONE_TRAINING)

    def on_setup(self, round: Round) -> None:
        round.layout.refuse_running_statistics("`algorithm` hierfavg", "each edge needs its own")
        if self.edges > round.num_clients:
            raise FedpipeError(
                f"`edges` is {self.edges}, and there are only {round.num_clients} clients."
            )

    def run_round(self, round: Round) -> None:
        edge_of, move = round.cohort * self.edges // round.num_clients, 0 * round.x
        for edge in (active := np.unique(edge_of)):
            members, x = round.cohort[edge_of == edge], round.x
            for _ in range(self.edge_rounds):
                x = x - round.train(members, start=x)["move"]
            move.add_(round.x - x, alpha=round.weights(members).sum())
        round.step(move)
        size = BYTES_PER_NUMBER * len(move)
        round.count_bytes(up=size, down=size, clients=len(active))
        round.log(server_bytes=2 * size * len(active))
