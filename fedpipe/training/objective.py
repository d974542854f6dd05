"""From a model's scores to the training loss and the evaluation metrics, for each task."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from fedpipe.data.federation import DataSpec
from fedpipe.errors import FedpipeError
from fedpipe.store.data import DataFile
from fedpipe.training import metrics
from fedpipe.training.losses import cross_entropy

Loss = Callable[[Tensor, Tensor], Tensor]

_MAX_EXPONENT = 700  # math.exp overflows a little above this
_MAX_PROBED_LABELS, _PROBED_ROWS = 2048, 8


@dataclass(frozen=True)
class Objective:
    """Classification: scores are shaped `(batch, classes)` and labels `(batch,)`.

    `loss(scores, y)` may return a loss for each row, or the batch's mean.
    """

    loss: Loss
    LOSSES: ClassVar[tuple[str, ...]] = "cross_entropy", "hinge"  # that fit, the default first
    ROW_AXIS: ClassVar[int] = -1  # of `y`
    METRIC: ClassVar[str] = "accuracy"  # what single clients are scored by
    LOWER_IS_BETTER: ClassVar[bool] = False
    SPEC_FIELD: ClassVar[str] = "num_classes"  # the `DataSpec` field with the number of scores

    def check(self, scores: Any, y: Tensor, spec: DataSpec) -> None:
        """Raise an error unless the model's `scores` have the right shape for the labels `y`."""
        num_classes = getattr(spec, self.SPEC_FIELD)
        if not isinstance(scores, Tensor) or scores.shape[:-1] != y.shape:
            found = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
        elif scores.shape[-1] < num_classes:
            found = tuple(scores.shape)
        else:
            return
        raise FedpipeError(
            f"the model must return a score for each row and class, shaped "
            f"{(*y.shape, num_classes)}, not {found}. Size it from `spec.{self.SPEC_FIELD}`."
        )

    @classmethod
    def for_data(cls, loss: Loss, data: DataFile) -> Self:
        return cls(loss)

    def batch_loss(self, scores: Tensor, y: Tensor) -> Tensor:
        """Return the mean loss of one client's batch, as a scalar."""
        return self.loss(scores, y).mean()

    def client_losses(self, scores: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        """Return the mean loss of each client of a stack, shaped `(clients,)`.

        `scores` is `(clients, batch, classes)`. `y` and `mask` are `(clients, batch)`, and `mask`
        is False on padding.
        """
        scores, y = scores.flatten(0, 1), y.flatten(0, 1)
        losses = self.loss(scores, y)
        if losses.ndim == 0:
            losses = torch.vmap(self.loss)(scores[:, None], y[:, None])
        return _masked_mean(self._by_row(losses, len(y)).view(mask.shape), mask)

    def mean(self, values: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        """Return each client's mean of `values`, shaped like `y`, over the targets that count."""
        return _masked_mean(values, mask)

    def weights_rows_equally(self, scores: Tensor, classes: int) -> bool:
        """Return whether `client_losses` agrees with `batch_loss`. Class weights can break that."""
        y = self._probed_labels(classes, scores.device)
        rows = scores[0].repeat(len(y), 1).requires_grad_()
        stacked = self.client_losses(rows[None], y[None], y.new_ones(1, len(y), dtype=torch.bool))
        plain = self.batch_loss(rows, y)
        stacked_g, plain_g = (torch.autograd.grad(loss, rows)[0] for loss in (stacked, plain))
        return torch.allclose(stacked_g, plain_g, rtol=1e-3)

    def row_statistics(self, scores: Tensor, y: Tensor) -> Tensor:
        """Return what the metrics need to know of each row: `(statistics, batch)`.

        Here that is its loss, correct predictions and predictions; then its predicted class, and
        by how much class 1 outscores class 0.
        """
        losses, predicted = self.loss(scores, y).expand(y.shape), scores.argmax(-1)
        lead = scores[:, min(1, scores.shape[1] - 1)] - scores[:, 0]
        return torch.stack(
            [losses, predicted == y, torch.ones_like(losses), predicted.float(), lead]
        )

    def num_statistics(self, spec: DataSpec) -> int:
        return 5

    def metrics(self, stats: np.ndarray, y: np.ndarray, spec: DataSpec) -> dict[str, float]:
        """Return the metrics, from the `row_statistics` and the stored labels of all rows."""
        found = _accuracy_and_loss(stats)
        found["f1_macro"] = metrics.f1_macro_of_classes(stats[3].astype(np.int64), y)
        if spec.num_classes == 2 and y.min() < y.max():
            found["auc"] = metrics.area_under_roc(stats[4], y == 1)
        return found

    @property
    def tallied(self) -> slice:
        """The `row_statistics` whose sums over a client's rows give its `METRIC`."""
        return slice(1, 2)

    def score(self, sums: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return `METRIC` for sets of `rows` rows, from their sums `(tallied, sets)`."""
        return metrics.ratio(sums[0], rows)

    def _by_row(self, losses: Tensor, rows: int) -> Tensor:
        return losses

    def _probed_labels(self, classes: int, device: torch.device) -> Tensor:
        return torch.arange(min(classes, _MAX_PROBED_LABELS), device=device)


@dataclass(frozen=True)
class NextTokenObjective(Objective):
    """Language modelling: scores are shaped `(time, batch, vocab)` and targets `(time, batch)`.

    `no_target` is ignored, and all other tokens have equal weight. In a stack, scores and targets
    gain a leading client axis, and `mask` stays `(clients, batch)`.
    """

    no_target: int = 0
    SPEC_FIELD = "vocab_size"

    @classmethod
    def for_data(cls, loss: Loss, data: DataFile) -> Self:
        return cls(loss, data.no_target)

    def batch_loss(self, scores: Tensor, y: Tensor) -> Tensor:
        mask = torch.ones_like(y[:1], dtype=torch.bool)
        return self.client_losses(scores[None], y[None], mask)[0]

    def client_losses(self, scores: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        real, y = mask[:, None] & (y != self.no_target), y.clamp(min=0)
        return super().client_losses(scores.flatten(1, 2), y.flatten(1), real.flatten(1))

    def mean(self, values: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        return _masked_mean(values.flatten(1), (mask[:, None] & (y != self.no_target)).flatten(1))

    def row_statistics(self, scores: Tensor, y: Tensor) -> Tensor:
        # Perplexity is defined by the cross-entropy, whichever loss the model was trained with.
        losses = cross_entropy(scores.flatten(0, 1), y.flatten()).view(y.shape)
        real = y != self.no_target
        return (torch.stack([losses, scores.argmax(-1) == y, real]) * real).sum(1)

    def num_statistics(self, spec: DataSpec) -> int:
        return 3

    def metrics(self, stats: np.ndarray, y: np.ndarray, spec: DataSpec) -> dict[str, float]:
        found = _accuracy_and_loss(stats)
        perplexity = math.exp(min(found["loss"], _MAX_EXPONENT))
        return found | {"perplexity": perplexity, "samples": round(stats[2].sum(dtype=np.float64))}


@dataclass(frozen=True)
class OutputsObjective(Objective):
    """The tasks whose scores and `y` are both shaped `(batch, outputs)`.

    `loss(scores, y)` may also return a loss for each output, and these are averaged.
    """

    ROW_AXIS = -2

    def check(self, scores: Any, y: Tensor, spec: DataSpec) -> None:
        # Exactly, as a loss would broadcast `(batch,)` against `(batch, 1)` without a word.
        if not isinstance(scores, Tensor) or scores.shape != y.shape:
            found = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
            raise FedpipeError(
                f"for the task {spec.task}, the model must return a number for each row and "
                f"output, shaped {tuple(y.shape)}, not {found}. Size it from `spec.num_classes`."
            )

    def mean(self, values: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        """`values` is shaped like `mask`, or like `y`, and is then averaged over the outputs."""
        return _masked_mean(values.mean(2) if values.ndim > 2 else values, mask)

    def _row_losses(self, scores: Tensor, y: Tensor) -> Tensor:
        """Return `(1, batch)`, the first of the `row_statistics`."""
        losses = self.loss(scores, y)
        return (self._by_row(losses, len(y)) if losses.ndim else losses).expand(1, len(y))

    def _by_row(self, losses: Tensor, rows: int) -> Tensor:
        return losses.reshape(rows, -1).mean(1) if losses.ndim > 1 else losses

    def _probed_labels(self, classes: int, device: torch.device) -> Tensor:
        cells = torch.arange(_PROBED_ROWS, device=device)[:, None] + torch.arange(
            classes, device=device
        )
        return (cells % 3 == 0).float()


@dataclass(frozen=True)
class RegressionObjective(OutputsObjective):
    """Scores and `y` are standardised, and the metrics are in the targets' own units.

    With several targets, a metric is the mean of each target's.
    """

    std: tuple[float, ...] = ()
    LOSSES = ("mse",)
    METRIC, LOWER_IS_BETTER = "rmse", True

    @classmethod
    def for_data(cls, loss: Loss, data: DataFile) -> Self:
        assert data.target_scale
        return cls(loss, tuple(data.target_scale.std))

    def row_statistics(self, scores: Tensor, y: Tensor) -> Tensor:
        """Return each row's loss, and then its squared error for each target."""
        return torch.cat([self._row_losses(scores, y), (scores - y).square().T])

    def num_statistics(self, spec: DataSpec) -> int:
        return 1 + spec.num_classes

    def metrics(self, stats: np.ndarray, y: np.ndarray, spec: DataSpec) -> dict[str, float]:
        squares = stats[1:] * np.square(self.std)[:, None]
        found = {
            "rmse": float(np.sqrt(squares.mean(1)).mean()),
            "mae": float(np.sqrt(squares).mean()),
            "loss": float(stats[0].mean(dtype=np.float64)),
        }
        return found | ({"r2": metrics.r_squared(squares.mean(1), y)} if len(y) > 1 else {})

    @property
    def tallied(self) -> slice:
        return slice(1, None)

    def score(self, sums: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return (np.sqrt(metrics.ratio(sums, rows)) * np.array(self.std)[:, None]).mean(0)


@dataclass(frozen=True)
class MultiLabelObjective(OutputsObjective):
    """`y` holds 0 and 1. A label is predicted where its score is above 0."""

    LOSSES = ("bce",)
    METRIC = "f1_micro"

    def row_statistics(self, scores: Tensor, y: Tensor) -> Tensor:
        """Return each row's loss, F1's numerator and denominator, and then its scores."""
        predicted = scores > 0
        fraction = torch.stack([2 * (predicted * y).sum(1), (predicted + y).sum(1)])
        return torch.cat([self._row_losses(scores, y), fraction, scores.T])

    def num_statistics(self, spec: DataSpec) -> int:
        return 3 + spec.num_classes

    def metrics(self, stats: np.ndarray, y: np.ndarray, spec: DataSpec) -> dict[str, float]:
        scores, present = stats[3:], y.T > 0
        return {
            "f1_micro": float(metrics.ratio(*stats[1:3].sum(1, dtype=np.float64))),
            "f1_macro": metrics.f1_macro_of_labels(scores > 0, present),
            "map": float(np.mean(list(map(metrics.average_precision, scores, present)))),
            "loss": float(stats[0].mean(dtype=np.float64)),
        }

    @property
    def tallied(self) -> slice:
        return slice(1, 3)

    def score(self, sums: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return metrics.ratio(sums[0], sums[1])


def _accuracy_and_loss(stats: np.ndarray) -> dict[str, float]:
    loss, correct, predictions = stats[:3].sum(1, dtype=np.float64).tolist()
    return {"accuracy": correct / predictions, "loss": loss / predictions}


def _masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return values.masked_fill(~mask, 0).sum(1) / mask.sum(1).clamp(min=1)


# Keyed by the `task` that data.h5 stores.
OBJECTIVES: dict[str, type[Objective]] = {
    "classification": Objective,
    "regression": RegressionObjective,
    "multilabel": MultiLabelObjective,
    "language_model": NextTokenObjective,
}
