"""IFCA (Ghosh et al., arXiv:2006.04088): each client trains the best of several models for it.

`state` holds the models. The server's own is that of the round's heaviest cluster.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from fedpipe.errors import FedpipeError
from fedpipe.training.api.algorithm import ONE_TRAINING, SERVER_OPTIMIZER, Algorithm, because
from fedpipe.training.api.part import argument
from fedpipe.training.api.round import BYTES_PER_NUMBER, Round

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.training.api.clients import Stack


@dataclass(eq=False)
class Ifca(Algorithm):
    clusters: Annotated[int, Field(ge=2)] = argument("The number of models.", 2)

    rereads_rows = True
    refuses = because("each cluster takes its own plain mean", *ONE_TRAINING, *SERVER_OPTIMIZER)

    def on_setup(self, round: Round) -> None:
        round.layout.refuse_running_statistics("`algorithm` ifca", "each cluster needs its own")
        others = [round.new_x(f"cluster {k}") for k in range(1, self.clusters)]
        if others[0].equal(round.x):
            raise FedpipeError(
                "`algorithm` ifca needs models that start differently, and this one's shared "
                "weights are the same for any seed. Initialise some at random, without a seed."
            )
        self.state |= {f"model {k}": x for k, x in enumerate([round.x, *others])}

    def run_round(self, round: Round) -> None:
        cohort = round.cohort
        chosen = np.array(round.ask(lambda client: self._best(client.loss_on_rows), cohort))
        round.count_bytes(down=BYTES_PER_NUMBER * len(round.x) * (self.clusters - 1))
        for k in np.unique(chosen).tolist():
            x = self.state[f"model {k}"]
            self.state[f"model {k}"] = x - round.train(cohort[chosen == k], start=x)["move"]
        weights = np.bincount(chosen, round.weights(cohort))
        round.step(round.x - self.state[f"model {weights.argmax()}"])
        round.log(clusters_in_use=np.count_nonzero(weights))

    def on_evaluate(self, round: Round, stack: Stack) -> None:
        for index in range(len(stack.clients)):
            best = self._best(partial(stack.loss_on_rows, index))
            stack.y[index, : len(round.x)] = self.state[f"model {best}"]

    def _best(self, loss_of: Callable[[Tensor], Tensor]) -> int:
        return int(
            np.argmin([loss_of(self.state[f"model {k}"]).item() for k in range(self.clusters)])
        )
