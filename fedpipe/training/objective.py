"""From a model's scores to the training loss and the evaluation metrics, for each task."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from fedpipe.data.federation import DataSpec
from fedpipe.errors import FedpipeError
from fedpipe.store.data import DataFile
from fedpipe.training.losses import cross_entropy

Loss = Callable[[Tensor, Tensor], Tensor]

_MAX_EXPONENT = 700  # math.exp overflows a little above this
_MAX_PROBED_LABELS = 2048


@dataclass(frozen=True)
class Objective:
    """Classification: scores are shaped `(batch, classes)` and labels `(batch,)`.

    `loss(scores, y)` may return a loss for each row, or the batch's mean.
    """

    loss: Loss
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
        scores, y = scores.flatten(0, 1), y.flatten()
        losses = self.loss(scores, y)
        if losses.ndim == 0:
            losses = torch.vmap(self.loss)(scores[:, None], y[:, None])
        return _masked_mean(losses.view(mask.shape), mask)

    def mean(self, values: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        """Return each client's mean of `values`, shaped like `y`, over the targets that count."""
        return _masked_mean(values, mask)

    def weights_rows_equally(self, scores: Tensor, classes: int) -> bool:
        """Return whether `client_losses` agrees with `batch_loss`. Class weights can break that."""
        y = torch.arange(min(classes, _MAX_PROBED_LABELS), device=scores.device)
        rows = scores[0].repeat(len(y), 1).requires_grad_()
        stacked = self.client_losses(rows[None], y[None], y[None] >= 0)
        plain = self.batch_loss(rows, y)
        stacked_g, plain_g = (torch.autograd.grad(loss, rows)[0] for loss in (stacked, plain))
        return torch.allclose(stacked_g, plain_g, rtol=1e-3)

    def row_statistics(self, scores: Tensor, y: Tensor) -> Tensor:
        """Return each row's summed loss, correct predictions and predictions: `(3, batch)`."""
        losses = self.loss(scores, y).expand(y.shape)
        return torch.stack([losses, scores.argmax(-1) == y, torch.ones_like(losses)])

    def metrics(self, loss: float, correct: float, predictions: float) -> dict[str, float]:
        """Return the metrics, from the sums of `row_statistics` over all evaluated rows."""
        return {"accuracy": correct / predictions, "loss": loss / predictions}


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

    def metrics(self, loss: float, correct: float, predictions: float) -> dict[str, float]:
        perplexity = math.exp(min(loss / predictions, _MAX_EXPONENT))
        extra = {"perplexity": perplexity, "samples": round(predictions)}
        return super().metrics(loss, correct, predictions) | extra


def _masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return values.masked_fill(~mask, 0).sum(1) / mask.sum(1).clamp(min=1)


# Keyed by the `task` that data.h5 stores.
OBJECTIVES: dict[str, type[Objective]] = {
    "classification": Objective,
    "language_model": NextTokenObjective,
}
