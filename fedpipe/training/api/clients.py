"""What a method is handed of its clients: one `Client`, a `Stack` of them, or one `Step`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.optim import Optimizer

Batch = tuple[Any, "Tensor"]  # a model's input, and the targets


class Memory(ABC):
    """A part's vector for each client. `memory["name"]` is another memory, of any width.

    A client's hook may use the vectors of its stack, and what it writes is there once the clients
    have trained. A hook of the server may use any client's, and its writes are immediate.
    """

    @abstractmethod
    def __getitem__(self, name: str) -> Memory: ...

    @abstractmethod
    def read(self, clients: np.ndarray, default: Tensor | None = None) -> Tensor:
        """Return a copy of the vectors: `(clients, width)`.

        A client never written to reads as `default`, a vector or a row for each client, or else as
        zeros like x.
        """

    @abstractmethod
    def write(self, clients: np.ndarray, values: Tensor) -> None:
        """Store a copy of `values`, shaped `(clients, width)`."""

    @abstractmethod
    def clear(self) -> None:
        """In a hook of the server, forget every client's vector."""


class Client(ABC):
    """One client, for an ordinary PyTorch loop."""

    id: int
    num_rows: int  # of its training rows
    model: nn.Module  # with its starting weights, in training mode. The next client reuses it
    state: dict[str, Any]  # its own from round to round. Checkpoints hold it

    @property
    @abstractmethod
    def label_counts(self) -> Tensor:
        """How many training rows it has of each class: `(classes,)`."""

    @abstractmethod
    def batches(self, epochs: int | None = None) -> Iterator[Batch]:
        """Yield the run's local batches, or those of `epochs` passes. Each call draws anew."""

    @abstractmethod
    def pooled_batches(self) -> Iterator[Batch]:
        """Unless `is_federated`, yield as many of all clients' rows as the cohort would take."""

    @abstractmethod
    def rows(self) -> Iterator[Batch]:
        """Yield batches that hold each training row once, without augmentation."""

    @abstractmethod
    def loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return the task's mean loss. The first for each of `batches` enters `train_loss`."""

    @abstractmethod
    def loss_on_rows(self, x: Tensor | None = None) -> Tensor:
        """Return `Stack.loss_on_rows` for the weights `x`, by default those that it starts from."""

    @abstractmethod
    def optimizer(self, parameters: Iterable[Any] | None = None) -> Optimizer:
        """Return a new `local_opt` with the round's rate, `momentum`, `weight_decay` and `clip`."""


class Stack(ABC):
    """Clients that train together. Each starts as the server's model.

    A stack's memory serves the next stack too, so copy what must last, as `memory.write` does.
    """

    clients: np.ndarray  # (clients,): their ids
    # (clients, all parameters), with the shared ones first. Assigning a tensor as wide as x leaves
    # the personal ones.
    y: Tensor
    buffers: Tensor  # (clients, buffers): their running statistics, in float64
    # For the step hooks and for `direction`. A tensor with two or more axes has a row for each
    # client, and the hooks may change it. All clients share one with fewer.
    given: dict[str, Tensor]
    label_counts: Tensor  # (clients, classes), of their training rows
    steps: np.ndarray  # (clients,): their local steps so far

    @property
    @abstractmethod
    def parameters(self) -> dict[str, Tensor]:
        """Views of `y` by name, each shaped `(clients, *shape)`."""

    @property
    @abstractmethod
    def mean_loss(self) -> Tensor:
        """Each client's mean loss over the rows of its steps so far: `(clients,)`."""

    @abstractmethod
    def train(
        self,
        epochs: int | None = None,
        only: str | Sequence[str] | None = None,
        purpose: str = "batches",
        hooks: bool = True,
    ) -> None:
        """Take the run's local steps, or make `epochs` passes, with a fresh optimizer.

        `only` names the parameters that train, as for `Layout.mask`. The others escape decay and
        momentum too. Calls with one `purpose` get the same batches. Without `hooks`, the steps are
        FedAvg's.
        """

    @abstractmethod
    def mean_gradient(self, purpose: str = "batches", pooled: bool = False) -> Tensor:
        """Return the mean gradient of the run's local batches, without taking a step.

        It is shaped like `y`, and has no weight decay. If `pooled`, no row comes twice and all
        rows have equal weight.
        """

    @abstractmethod
    def outputs(self, index: int, x: Tensor | None = None) -> Iterator[tuple[Outputs, Tensor]]:
        """Yield the outputs and targets of `clients[index]` for all its training rows, in batches.

        Its model runs in evaluation mode, with any `x` as its shared parameters. The tensors have
        no client axis.
        """

    @abstractmethod
    def loss_on_rows(self, index: int, x: Tensor | None = None) -> Tensor:
        """Return the task's mean loss of these `outputs`."""

    @abstractmethod
    def fork(self) -> Self:
        """Return a copy to train or to keep beside this stack. The server never sees it."""

    @abstractmethod
    def keep(self, memory: Memory) -> None:
        """Write each client's whole model to `memory`."""

    @abstractmethod
    def recall(self, memory: Memory, default: Stack | None = None) -> Self:
        """Take the models that `keep` wrote. A new client gets `default`'s, or the run's first."""


class Outputs(NamedTuple):
    scores: Tensor  # (clients, batch, classes)
    features: dict[str, Tensor]  # the input of each of `feature_layers`, with a client axis


class Step(ABC):
    """One local step of a stack. Under either engine, each tensor has a leading client axis.

    A short batch is padded with rows that must not count, so average over rows with `mean`.
    """

    y: Tensor  # (clients, all parameters): the local models. `on_loss` may differentiate them
    data: Any  # (clients, batch, *features), or text with words (clients, time, batch, ...)
    target: Tensor  # (clients, batch, ...), or for tokens (clients, time, batch)
    mask: Tensor  # (clients, batch): False on padding
    given: dict[str, Tensor]  # `Stack.given`. An assignment writes into the tensor
    # During `on_scores` and `on_loss`: the model's own scores, and each of `feature_layers`' input.
    scores: Tensor
    features: Mapping[str, Tensor]

    @property
    @abstractmethod
    def parameters(self) -> dict[str, Tensor]:
        """Views of `y` by name, each shaped `(clients, *shape)`."""

    @abstractmethod
    def mean(self, values: Tensor) -> Tensor:
        """Return each client's mean of `values`, which have a value for each row or target."""

    @abstractmethod
    def outputs(self, y: Tensor, buffers: Tensor | None = None) -> Outputs:
        """Return the `scores` and `features` of other models on this batch, as constants.

        `y` is a model for each client, or one for all, such as x. They run in evaluation mode,
        with `buffers` or else with the local models'.
        """

    @abstractmethod
    def gradient_at(self, y: Tensor) -> Tensor:
        """In `on_gradient`, return the gradients of this batch's loss at the models `y`.

        Running statistics stay as the step's first pass left them.
        """
