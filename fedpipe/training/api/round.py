"""What a method is handed of a round, and the calls by which the server reaches its clients."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.errors import FedpipeError
from fedpipe.store.ragged import Ragged
from fedpipe.training.api.clients import Batch, Client

if TYPE_CHECKING:
    from torch import Tensor, nn

    from fedpipe.data.federation import DataSpec

BYTES_PER_NUMBER = 4

WeightsOf = Callable[[np.ndarray], np.ndarray]  # from client ids to a weight for each: (clients,)


class Model(NamedTuple):
    """A whole model as two vectors. `Layout` knows where each tensor lies in them."""

    parameters: Tensor  # the shared ones, and after them the personal ones
    buffers: Tensor  # in float64


@dataclass(eq=False)
class Updates:
    """Updates on their way to the server. `on_send` changes the fields, or replaces them."""

    clients: np.ndarray  # (clients,): their ids
    delta: Tensor  # (clients, parameters): Δᵢ = yᵢ − x
    p: Tensor  # (clients,): their averaging weights
    staleness: np.ndarray  # (clients,): how many steps the server took while each one trained
    num_bytes: int  # of each update


class Layout(ABC):
    """Where each of a model's tensors lies in its two vectors."""

    @property
    @abstractmethod
    def personal_buffers(self) -> Tensor:
        """The positions of the personal elements in the vector of buffers."""

    @property
    @abstractmethod
    def shared_buffers(self) -> Tensor:
        """And of the others."""

    @property
    @abstractmethod
    def changing_shared_buffers(self) -> list[str]:
        """The names of the shared buffers that a forward pass in training changes."""

    @abstractmethod
    def by_name(self, y: Tensor) -> dict[str, Tensor]:
        """Return views `(..., *shape)` of `y`, whose last axis is like x or like a whole model."""

    @abstractmethod
    def buffers_by_name(self, buffers: Tensor) -> dict[str, Tensor]:
        """Return views `(..., *shape)` of `buffers`, which is shaped `(..., buffers)`."""

    @abstractmethod
    def mask(self, selectors: str | Sequence[str]) -> Tensor:
        """Mark the elements of a whole model that are `shared`, `personal`, or as in that key."""

    def refuse_running_statistics(self, method: str, reason: str) -> None:
        """Refuse `method`, by its name, if the clients would share any."""
        for name in self.changing_shared_buffers:
            raise FedpipeError(
                f"{method} cannot share running statistics such as {name!r}, as {reason}. Use a "
                "group or layer norm, or `track_running_stats=False`."
            )


class Population(ABC):
    """Who is who among the clients. Each list of ids is sorted."""

    ids: np.ndarray  # of the clients that may train
    rows: Ragged  # their training rows, in that order
    unseen: np.ndarray
    attackers: np.ndarray  # the ids of `extra_attackers` follow the split's last
    attacking: np.ndarray  # the `attackers` in a round in which they attack, and else nobody

    @property
    @abstractmethod
    def weighs_equally(self) -> bool:
        """Whether all clients count the same in the objective that `weighting` names."""

    @abstractmethod
    def sizes(self, clients: np.ndarray) -> np.ndarray:
        """Return each client's number of training rows, shaped `(clients,)`."""

    @abstractmethod
    def label_counts(self, clients: np.ndarray) -> np.ndarray:
        """Return how many training rows each client has of each class: `(clients, classes)`."""

    @abstractmethod
    def require_classes(self, method: str) -> int:
        """Return the number of classes, or refuse `method`, which needs them, by its name."""


class Round(ABC):
    """The current round. It is the same on every rank.

    A client's hooks get the `x` and `model` that the client started from, and in asynchronous
    training also the `number` and `lr` of that round.
    """

    number: int  # counted from 1
    lr: float  # the clients' learning rate η, after any schedule
    cohort: np.ndarray  # (cohort,): the ids of the sampled clients that have training data
    num_clients: int  # in the whole split
    weights: WeightsOf  # the averaging weights, which sum to 1 over the clients that train together
    model: Model  # the server's whole model, in which personal parameters never change
    first: Model  # the model that round 1 started from
    frozen: dict[str, Tensor]  # the algorithm's `changes_frozen`. A new value holds from the end
    layout: Layout
    population: Population
    spec: DataSpec  # the data's shapes and scales

    @property
    @abstractmethod
    def x(self) -> Tensor:
        """The server's model, without any personal parameters: `(parameters,)`."""

    @abstractmethod
    def train(
        self, clients: ArrayLike, start: Tensor | None = None, each: bool = False
    ) -> dict[str, Tensor]:
        """Train `clients` on fresh batches, apply the run's slots, and return the sums of `report`.

        `start` is one model, by default x, or a row for each client. `move` is Σpᵢ(start − yᵢ),
        with weights that add up to 1 over these clients. With `each`, it has instead the row
        start − yᵢ for each client.
        """

    @abstractmethod
    def drop(self, clients: ArrayLike, downloaded: bool = False) -> None:
        """Take `clients` out of the cohort before any training, maybe after they `downloaded` x."""

    @abstractmethod
    def step(self, move: Tensor) -> None:
        """Take the server optimizer's step, with the pseudo-gradient `move`. This changes `x`."""

    @abstractmethod
    def ask(self, function: Callable[[Client], Any], clients: ArrayLike) -> list[Any]:
        """Return `function(client)` of each of `clients`. The answers' bytes are counted."""

    @abstractmethod
    def measure(
        self, clients: np.ndarray, pooled: bool, weights: WeightsOf | None = None
    ) -> Tensor:
        """Write each client's gradient at x to the algorithm's `memory`, and return their sum.

        With I local steps and batch size B, a gradient is the mean over I batches or, if `pooled`,
        over one large batch of up to I × B distinct rows. With `weights`, the sum is weighted.
        """

    @abstractmethod
    def module(self, x: Tensor | None = None) -> nn.Module:
        """Return a new module in evaluation mode with the weights `x`, by default the server's.

        For a `Client`, it has that client's personal parameters.
        """

    @abstractmethod
    def vector(self, module: nn.Module) -> Tensor:
        """Return the weights of such a module, shaped like x."""

    @abstractmethod
    def new_x(self, purpose: str) -> Tensor:
        """In `on_setup`, return another initial x. It depends only on the seed and `purpose`."""

    @abstractmethod
    def server_batches(self, batch_size: int | None = None) -> Iterator[Batch]:
        """Yield one pass over the split's `server_rows`. Each call shuffles them anew."""

    @abstractmethod
    def server_update(self) -> Tensor:
        """Return y − x, after as many of FedAvg's steps on `server_rows` as a mean client's."""

    @abstractmethod
    def all_threads(self) -> AbstractContextManager[None]:
        """On the server, give a block of heavy work the CPU threads that the clients leave idle.

        It does nothing where that would change bits: with `deterministic`, or on several ranks.
        """

    @abstractmethod
    def rows_of(self, clients: np.ndarray) -> Iterator[Batch]:
        """Yield batches that hold each training row of `clients` once, without augmentation."""

    @abstractmethod
    def loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return the task's mean loss of a batch."""

    @abstractmethod
    def normal(self, purpose: str, size: int, clients: np.ndarray | None = None) -> Tensor:
        """Return standard normal noise like x: `(size,)`, or `(clients, size)`.

        The values depend only on the seed, `purpose`, the round, and the client and its turn.
        """

    @abstractmethod
    def uniform(self, purpose: str, size: int, clients: np.ndarray | None = None) -> Tensor:
        """Return noise that is uniform on [0, 1), in the way of `normal`."""

    @abstractmethod
    def log(self, **values: Any) -> None:
        """Add numbers to this round's line of metrics.jsonl.

        In a client's hook, give a value for each client of the stack. The line gets their mean.
        """

    @abstractmethod
    def count_bytes(self, up: int | None = None, down: int = 0, clients: int | None = None) -> None:
        """On the server, count bytes beyond the model for each of the cohort, or of `clients`.

        Without `clients`, `down` also counts for those that were dropped after they `downloaded`.
        The `up` of an algorithm's `prepare` takes the place of the size of its `report`'s terms.
        """
