"""What is made of a model's scores: the loss to descend, and the figures to report."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from fedpipe.data.federation import DataSpec
from fedpipe.errors import FedpipeError
from fedpipe.training.losses import cross_entropy

Loss = Callable[[Tensor, Tensor], Tensor]

_LARGEST_EXPONENT = 700  # a float holds e to this power
_LABELS_TRIED = 2048


@dataclass(frozen=True)
class Objective:
    """One label for each row. `loss` returns a value for each row, or the batch's mean."""

    loss: Loss
    CHOICES: ClassVar[str] = "num_classes"  # the field of the spec that counts the scores

    def check(self, scores: Any, y: Tensor, spec: DataSpec) -> None:
        num_classes = getattr(spec, self.CHOICES)
        if not isinstance(scores, Tensor) or scores.shape[:-1] != y.shape:
            found = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
        elif scores.shape[-1] < num_classes:
            found = tuple(scores.shape)
        else:
            return
        raise FedpipeError(
            f"the model must return a score for each row and class, shaped "
            f"{(*y.shape, num_classes)}, not {found}. Size it from `spec.{self.CHOICES}`."
        )

    def mean(self, scores: Tensor, y: Tensor) -> Tensor:
        """The loss of one client's batch."""
        return self.loss(scores, y).mean()

    def means(self, scores: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        """The loss of each client of a stack, over the rows that `mask` calls real."""
        scores, y = scores.flatten(0, 1), y.flatten()
        losses = self.loss(scores, y)
        if losses.ndim == 0:
            losses = torch.vmap(self.loss)(scores[:, None], y[:, None])
        return losses.view(mask.shape).masked_fill(~mask, 0).sum(1) / mask.sum(1).clamp(min=1)

    def counts_rows_alike(self, scores: Tensor, classes: int) -> bool:
        """Whether `means` equals `mean` for any labels. With class weights it may not."""
        y = torch.arange(min(classes, _LABELS_TRIED), device=scores.device)
        rows = scores[0].repeat(len(y), 1).requires_grad_()
        apart = self.means(rows[None], y[None], y[None] >= 0)
        one, other = (torch.autograd.grad(v, rows)[0] for v in (apart, self.mean(rows, y)))
        return torch.allclose(one, other, rtol=1e-3)

    def tally(self, scores: Tensor, y: Tensor) -> Tensor:
        """3×B: each row's summed loss, its right predictions, and all its predictions."""
        losses = self.loss(scores, y).expand(y.shape)
        return torch.stack([losses, scores.argmax(-1) == y, torch.ones_like(losses)])

    def figures(self, loss: float, right: float, predictions: float) -> dict[str, float]:
        """The metrics, from the sums of `tally` over a part."""
        return {"accuracy": right / predictions, "loss": loss / predictions}


class NextToken(Objective):
    """Scores T×B×V and targets T×B, where 0 is no target. Every token counts alike."""

    CHOICES = "vocab_size"

    def mean(self, scores: Tensor, y: Tensor) -> Tensor:
        return self.means(scores[None], y[None], torch.ones_like(y[:1], dtype=torch.bool))[0]

    def means(self, scores: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        real = mask[:, None] & (y > 0)
        return super().means(scores.flatten(1, 2), y.flatten(1), real.flatten(1))

    def tally(self, scores: Tensor, y: Tensor) -> Tensor:
        # Whatever loss was trained on, because perplexity is defined by this one.
        losses = cross_entropy(scores.flatten(0, 1), y.flatten()).view(y.shape)
        return (torch.stack([losses, scores.argmax(-1) == y, y > 0]) * (y > 0)).sum(1)

    def figures(self, loss: float, right: float, predictions: float) -> dict[str, float]:
        perplexity = math.exp(min(loss / predictions, _LARGEST_EXPONENT))
        own = {"perplexity": perplexity, "samples": round(predictions)}
        return super().figures(loss, right, predictions) | own


# By the task that data.h5 names.
OBJECTIVES = {"classification": Objective, "language_model": NextToken}
