"""What the hooks are told of a round, and of the updates that its clients send."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.training.client.journal import Journal
    from fedpipe.training.layout import Layout
    from fedpipe.training.population import Population

BYTES_PER_NUMBER = 4

WeightsOf = Callable[[np.ndarray], np.ndarray]  # from client ids to a weight for each: (clients,)


class Model(NamedTuple):
    """A whole model as two vectors. `Layout` knows where each tensor lies in them."""

    parameters: Tensor  # the shared ones, and after them the personal ones
    buffers: Tensor  # in float64


class MeasureGradients(Protocol):
    def __call__(
        self, clients: np.ndarray, pooled: bool, weights: WeightsOf | None = None
    ) -> Tensor:
        """Write each client's gradient at x to the algorithm's `memory`, and return their sum.

        With I local steps and batch size B, a gradient is the mean over I batches or, if `pooled`,
        over one large batch of up to I × B distinct rows. With `weights`, the sum is weighted.
        """


@dataclass(frozen=True)
class Round:
    """What the hooks know of the current round. It is the same on every rank.

    In asynchronous training, a client's hooks get the `number`, `x`, `model` and `lr` of the round
    in which that client started.
    """

    number: int  # counted from 1
    x: Tensor  # (parameters,): the server's model, without any personal parameters
    lr: float  # the clients' learning rate η, after any milestones
    cohort: np.ndarray  # (cohort,): the ids of the sampled clients that have training data
    num_clients: int  # in the whole split
    measure: MeasureGradients
    weights: WeightsOf  # the averaging weights, which sum to 1 over the cohort
    model: Model  # the server's whole model, in which personal parameters never change
    first: Model  # the model that round 1 started from
    layout: Layout
    population: Population
    journal: Journal
    # Yields batches `(data, target)` that hold each training row of these clients once.
    rows_of: Callable[[np.ndarray], Iterator[tuple[Any, Tensor]]]
    seed: int
    repeat: int = 0  # how often these clients have started from this x before

    def normal(self, purpose: str, size: int, clients: np.ndarray | None = None) -> Tensor:
        """Return standard normal noise like x: `(size,)`, or `(clients, size)`.

        The values depend only on the seed, `purpose`, the round and the client.
        """
        from fedpipe.training.noise import normal

        return normal(self._noise_keys(purpose, clients), size, self.x)

    def uniform(self, purpose: str, size: int, clients: np.ndarray | None = None) -> Tensor:
        """Return noise that is uniform on [0, 1), in the way of `normal`."""
        from fedpipe.training.noise import uniform

        return uniform(self._noise_keys(purpose, clients), size, self.x)

    def log(self, **values: Any) -> None:
        """Add numbers to this round's line of metrics.jsonl.

        In a client's hook, give a value for each client of the stack. The line gets their mean.
        """
        self.journal.log(values)

    def count_bytes(self, up: int = 0, down: int = 0, clients: int | None = None) -> None:
        """In `prepare`, count bytes beyond the model for each of the cohort, or of `clients`."""
        count = len(self.cohort) if clients is None else clients
        self.journal.count_bytes(up, down, count)

    def _noise_keys(self, purpose: str, clients: np.ndarray | None) -> np.ndarray:
        from fedpipe.randomness import derive_seed, keyed_bits

        base = derive_seed(self.seed, f"noise: {purpose}", self.number, self.repeat)
        return np.array(base, np.uint64) if clients is None else keyed_bits(base, clients)


@dataclass(eq=False)
class Updates:
    """Updates on their way to the server. `on_send` changes the fields, or replaces them."""

    clients: np.ndarray  # (clients,): their ids
    delta: Tensor  # (clients, parameters): Δᵢ = yᵢ − x
    p: Tensor  # (clients,): their averaging weights
    staleness: np.ndarray  # (clients,): how many steps the server took while each one trained
