"""`Task`: what a model is to output, the loss that it trains on, and the metrics that judge it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.data.federation import DataSpec, Federation

Loss = Callable[["Tensor", "Tensor"], "Tensor"]


class Task:
    """Override `loss` and `metrics`. Both get the targets as the source has them."""

    minimize: Sequence[str] = ()  # the metrics for which lower is better
    data_tasks: ClassVar[Sequence[str]] = ()  # the datasets' `task` that it fits. By default, any
    # If the targets are tokens `(time, batch)`, the one that does not count.
    no_target: int | None = None

    spec: Any = None  # the data's `DataSpec`, once a run has it

    def num_outputs(self, spec: DataSpec) -> int:
        """Return what a model's function gets as `spec.num_classes`."""
        return spec.num_classes

    def loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return the mean loss of a batch, whose `scores` are the model's outputs."""
        raise NotImplementedError

    def metrics(self, scores: Tensor, targets: Tensor) -> Mapping[str, float]:
        """Return the metrics of a whole part, or of one client's rows. The first is tuned on.

        The tensors are on the CPU. `loss` is added, as the mean over batches.
        """
        return {}

    def predictions(self, outputs: Tensor) -> Tensor:
        """Return the `scores` of `loss` and `metrics` for a model's outputs."""
        return outputs

    def default_settings(self, spec: DataSpec) -> dict[str, Any]:
        """Return the values of keys of `train` that a run leaves out, such as `model`."""
        return {}

    def prepare(self, fed: Federation, settings: Any) -> Federation:
        """Return the rows to train on."""
        return fed

    def model_spec(self, spec: DataSpec) -> DataSpec:
        """Return the `spec` that `build_model` needs for a model of this task."""
        return replace(spec, num_classes=self.num_outputs(spec))


class TalliedTask(Task):
    """A task whose metrics follow from a few numbers for each row, as the built-in ones' do.

    Unless `metrics` is overridden, only these numbers are kept of the scores, and all clients are
    scored at once. `row_statistics` and `criterion` get scores and targets `as_trained`.
    """

    losses: ClassVar[Sequence[str]]  # the built-in values of the key `loss` that fit, default first
    shown: ClassVar[Sequence[str]]  # the metrics that a report shows. Clients get the first
    tallied: ClassVar[slice]  # the `row_statistics` whose sums over a client's rows give its score
    tunes_on_own_loss: ClassVar[bool] = False  # whether a user's loss gives scores a new meaning

    criterion: Loss  # the key `loss`. It returns a loss for each row, or their mean

    def row_statistics(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return what the metrics need to know of each row: `(statistics, batch)`."""
        raise NotImplementedError

    def summary(self, stats: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        """Return the metrics, from the `row_statistics` and the source's targets of all rows."""
        raise NotImplementedError

    def score(self, sums: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the first metric for sets of so many `rows`, from their sums `(tallied, sets)`."""
        raise NotImplementedError

    def fits(self, scores: Tensor, targets: Tensor) -> bool:
        """Return whether a model's `scores` have the right shape."""
        return scores.shape == self.shape_of_scores(targets)

    def shape_of_scores(self, targets: Tensor) -> tuple[int, ...]:
        # Exactly, as a loss would broadcast `(batch,)` against `(batch, 1)` without a word.
        return tuple(targets.shape)

    def as_trained(self, values: Tensor) -> Tensor:
        """Undo `predictions`, for scores or for targets."""
        return values

    def loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        return self.criterion(self.as_trained(scores), self.as_trained(targets)).mean()

    def metrics(self, scores: Tensor, targets: Tensor) -> dict[str, float]:
        stats = self.row_statistics(self.as_trained(scores), self.as_trained(targets))
        return self.summary(stats.numpy(), targets.numpy())

    def default_settings(self, spec: DataSpec) -> dict[str, Any]:
        return {"loss": self.losses[0]}


def by_class(scores: Tensor) -> Tensor:
    """Return `(batch, classes)`. A lone logit is that of the second of two classes."""
    from torch.nn.functional import pad

    return pad(scores, (1, 0)) if scores.shape[1] == 1 else scores
