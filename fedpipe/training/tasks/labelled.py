"""The tasks whose rows have labels: one class, some numbers, or several of some labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.training.api.task import TalliedTask, by_class
from fedpipe.training.tasks import metrics

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.data.federation import DataSpec, Federation

# These algorithms compute with a score for each class.
_SCORING_CLASSES = "fedlc", "fed3r", "fedncm"


class Classification(TalliedTask):
    """Scores are shaped `(batch, classes)`, and targets are classes `(batch,)`.

    Under `loss: bce` the scores are `(batch, 1)`: the logit of the second of two classes.
    """

    data_tasks = ("classification",)
    losses: ClassVar[Sequence[str]] = "cross_entropy", "hinge", "bce"
    shown, tallied = ("accuracy", "f1_macro", "auc"), slice(1)
    _has_one_logit = False

    def prepare(self, fed: Federation, settings: Any) -> Federation:
        self._has_one_logit = settings.loss == "bce"
        if self._has_one_logit and (classes := fed.spec.num_classes) != 2:
            raise FedpipeError(
                f"`loss` bce is for two classes, and this dataset has {classes}. Leave it out."
            )
        if self._has_one_logit and settings.algorithm in _SCORING_CLASSES:
            raise FedpipeError(
                f"`loss` bce trains one logit, and `algorithm` {settings.algorithm} needs a score "
                "for each class. Leave `loss` out."
            )
        return fed

    def model_spec(self, spec: DataSpec) -> DataSpec:
        return replace(spec, num_classes=1) if self._has_one_logit else super().model_spec(spec)

    def row_statistics(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return whether each row is right, its predicted class, and class 1's lead over 0."""
        import torch

        scores = by_class(scores) if self._has_one_logit else scores
        predicted, lead = scores.argmax(-1), scores[:, min(1, scores.shape[1] - 1)] - scores[:, 0]
        return torch.stack([predicted == targets, predicted.float(), lead])

    def summary(self, stats: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        found = {"accuracy": float(stats[0].mean(dtype=np.float64))}
        found["f1_macro"] = metrics.f1_macro_of_classes(stats[1].astype(np.int64), targets)
        if self.spec.num_classes == 2 and targets.min() < targets.max():
            found["auc"] = metrics.area_under_roc(stats[2], targets == 1)
        return found

    def score(self, sums: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return metrics.ratio(sums[0], rows)

    def fits(self, scores: Tensor, targets: Tensor) -> bool:
        if self._has_one_logit:
            return super().fits(scores, targets)
        # A model may have scores for classes that no row has.
        *rows, classes = self.shape_of_scores(targets)
        return list(scores.shape[:-1]) == rows and scores.shape[-1] >= classes

    def shape_of_scores(self, targets: Tensor) -> tuple[int, ...]:
        return *targets.shape, 1 if self._has_one_logit else self.spec.num_classes


class Regression(TalliedTask):
    """Scores and targets are shaped `(batch, targets)`, in the targets' own units.

    The model outputs them standardised. With several targets, a metric is the mean of each one's.
    """

    data_tasks = ("regression",)
    losses, shown = ("mse",), ("rmse", "mae", "r2")
    minimize = "rmse", "mae"
    tallied = slice(None)
    tunes_on_own_loss = True

    def predictions(self, outputs: Tensor) -> Tensor:
        values, shape = self.spec.in_target_units(outputs), self.spec.target_shape
        return values.unflatten(1, shape) if shape else values

    def shape_of_scores(self, targets: Tensor) -> tuple[int, ...]:
        return len(targets), self.spec.num_classes

    def as_trained(self, values: Tensor) -> Tensor:
        scale = self.spec.target_scale
        return (values.flatten(1) - values.new_tensor(scale.mean)) / values.new_tensor(scale.std)

    def row_statistics(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return each row's squared error for each target."""
        return (scores - targets).square().T

    def summary(self, stats: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        squares = stats * np.square(self.spec.target_scale.std)[:, None]
        found = {
            "rmse": float(np.sqrt(squares.mean(1)).mean()),
            "mae": float(np.sqrt(squares).mean()),
        }
        if len(targets) > 1:
            found["r2"] = metrics.r_squared(squares.mean(1), targets.reshape(len(targets), -1))
        return found

    def score(self, sums: np.ndarray, rows: np.ndarray) -> np.ndarray:
        std = np.array(self.spec.target_scale.std)
        return (np.sqrt(metrics.ratio(sums, rows)) * std[:, None]).mean(0)


class MultiLabel(TalliedTask):
    """Scores and targets, 0 or 1, are shaped `(batch, labels)`. A score above 0 predicts a 1."""

    data_tasks = ("multilabel",)
    losses, shown = ("bce",), ("f1_micro", "f1_macro", "map")
    tallied = slice(2)

    def row_statistics(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return each row's share of F1's numerator and denominator, and then its scores."""
        import torch

        predicted = scores > 0
        fraction = torch.stack([2 * (predicted * targets).sum(1), (predicted + targets).sum(1)])
        return torch.cat([fraction, scores.T])

    def summary(self, stats: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        scores, present = stats[2:], targets.T > 0
        return {
            "f1_micro": float(metrics.ratio(*stats[:2].sum(1, dtype=np.float64))),
            "f1_macro": metrics.f1_macro_of_labels(scores > 0, present),
            "map": float(np.mean(list(map(metrics.average_precision, scores, present)))),
        }

    def score(self, sums: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return metrics.ratio(sums[0], sums[1])
