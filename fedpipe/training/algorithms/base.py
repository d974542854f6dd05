"""What an algorithm is given and must answer. The answers here are FedAvg's.

A model is one vector of P numbers. A stack of C clients is C×P, so an algorithm is written once
for both engines.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from fedpipe.training.client.state import ClientMemory
from fedpipe.training.settings import Settings

Tensors = Mapping[str, Tensor]


class Direction(NamedTuple):
    """A step goes along `d + correction`. Only `d` enters the momentum buffer.

    The step is clipped if `z` is longer than γ/η. By default `z` is `d + correction`.
    """

    d: Tensor
    correction: Tensor | None = None
    z: Tensor | None = None


@dataclass(frozen=True)
class Round:
    number: int  # from 1
    x: Tensor  # the server's model
    lr: float  # η, after any milestones
    cohort: np.ndarray
    num_clients: int
    # measure(clients, pooled) puts each client's gradient at x into the algorithm's memory, and
    # returns their sum. It is the mean of I batch gradients, or if pooled, of I × B distinct rows.
    measure: Callable[[np.ndarray, bool], Tensor]


@dataclass(frozen=True)
class Local:
    """A stack of clients after their local steps. It may hold none."""

    clients: np.ndarray
    y: Tensor  # their models
    p: Tensor  # their weights, which sum to 1 over the cohort
    steps: Tensor
    gradient: Tensor  # the mean of each one's raw gradients, if the algorithm `needs_gradient`


class Algorithm:
    """FedAvg. Subclass it, and override what differs.

    Whatever must outlast a round goes into `state` (the server's tensors) or `memory` (a vector
    for each client), which checkpoints hold. Change `state` only in `prepare` and `aggregate`:
    they run alike on every rank, while the other methods run where the clients are.
    """

    moves = True
    needs_gradient = False
    needs_memory = False

    settings: Settings
    state: dict[str, Tensor]
    memory: ClientMemory

    def prepare(self, round: Round) -> None:
        """Runs before any client does."""

    def inputs(self, round: Round, clients: np.ndarray) -> Tensors:
        """What `direction` is given. A tensor with two axes has a row for each of `clients`."""
        return {}

    def direction(self, d: Tensor, y: Tensor, given: Tensors) -> Direction:
        """Where clients at `y` step, from d = g + λy.

        A GPU records this once and replays it, so all that changes must come through `given`.
        """
        return Direction(d)

    def report(self, round: Round, local: Local) -> Tensors:
        """This stack's share of the sums that `aggregate` gets."""
        return {"move": local.p @ (round.x - local.y)}

    def aggregate(self, round: Round, sums: Tensors) -> Tensor:
        """x minus the next x, which the server's optimizer takes as its gradient."""
        return sums["move"]
