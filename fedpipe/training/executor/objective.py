"""A task's loss as the engines need it: for one client's batch, and for a padded stack."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from fedpipe.errors import FedpipeError
from fedpipe.training.api.part import overrides
from fedpipe.training.api.task import Loss, TalliedTask, Task
from fedpipe.training.executor.user_errors import explain_failure, mistake, shape_of

_MAX_PROBED_LABELS = 2048


@dataclass(frozen=True)
class Objective:
    """`loss(outputs, y)` may return the batch's mean, or one or more losses for each row."""

    task: Task
    loss: Loss
    standardizes: bool  # whether batches have a regression's targets standardised
    ROW_AXIS: ClassVar[int] = 0  # of one client's `y`

    @property
    def _tallied(self) -> TalliedTask | None:
        """The task, if it knows the shape of its scores."""
        is_usual = not overrides(task := self.task, Task, "num_outputs")
        return task if is_usual and isinstance(task, TalliedTask) else None

    def fits(self, outputs: Any, y: Tensor) -> bool:
        """Return whether a model's `outputs` suit the targets `y`."""
        if not isinstance(outputs, Tensor):
            return False
        return (
            task.fits(outputs, y) if (task := self._tallied) else outputs.shape[:1] == y.shape[:1]
        )

    def check(self, outputs: Any, y: Tensor) -> None:
        """Raise an error unless the model's `outputs` suit the targets `y`, and give a loss."""
        task = self.task
        if not self.fits(outputs, y):
            wanted = self._tallied.shape_of_scores(y) if self._tallied else f"({len(y)}, …)"
            size = "num_classes" if task.no_target is None else "vocab_size"
            raise FedpipeError(
                f"the model must return a score for each row and output, shaped {wanted}, not "
                f"{shape_of(outputs)}. Size it from `spec.{size}`."
            )
        if self.standardizes or task.no_target is not None:
            return
        with explain_failure(f"`loss` of {type(task).__name__}", task.loss):
            loss = self.loss(outputs, y)
            # Only another number of rows tells (batch, batch) from (batch, outputs).
            twice = self.loss(torch.cat([outputs] * 2), torch.cat([y] * 2))
        found = None
        if not isinstance(loss, Tensor) or loss.shape[:1] not in ((), y.shape[:1]):
            found = f"must return the batch's mean as a tensor, not {shape_of(loss)}."
        elif loss.shape[1:] != twice.shape[1:]:
            found = (
                "must return the batch's mean, not (batch, batch). Scores shaped (batch, 1) "
                "broadcast so against targets shaped (batch,)."
            )
        if found:
            raise mistake(task, "loss", f"`loss` of {type(task).__name__} {found}")

    def batch_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Return the mean loss of one client's batch, as a scalar."""
        loss = getattr(self.loss, "of_batch", self.loss)(outputs, y)
        if not loss.requires_grad and outputs.requires_grad and torch.is_grad_enabled():
            if loss.any():
                fault = "the loss has no gradient. Compute it from the scores with torch alone."
                raise mistake(self.task, "loss", fault)
            loss = loss + 0 * outputs.sum()  # a batch that teaches nothing, as one without events
        return loss.mean() if loss.ndim else loss

    def row_losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Return `(batch,)`. If the loss gives only the batch's mean, each row has that."""
        return _by_row(self.loss(outputs, y), len(y)).expand(len(y))

    def client_losses(self, outputs: Tensor, y: Tensor, mask: Tensor | None) -> Tensor:
        """Return the mean loss of each client of a stack, shaped `(clients,)`.

        `outputs` and `y` begin with the axes `(clients, batch)` of `mask`, which is False on
        padding. Without padding, it may be None.
        """
        shape, outputs, y = y.shape[:2], outputs.flatten(0, 1), y.flatten(0, 1)
        losses = self.loss(outputs, y)
        if losses.ndim == 0:
            losses = torch.vmap(self.loss)(outputs[:, None], y[:, None])
        losses = _by_row(losses, len(y)).view(shape)
        return losses.mean(1) if mask is None else _masked_mean(losses, mask)

    def mean(self, values: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        """Return each client's mean of `values`, shaped like `mask` or `y`, over its real rows."""
        return _masked_mean(values.flatten(2).mean(2) if values.ndim > 2 else values, mask)

    def weights_rows_equally(self, like: Tensor, y: Tensor, classes: int, alone: bool) -> bool:
        """Return whether `batch_loss` of many targets `y` agrees with `client_losses`.

        Or, with `alone`, with the mean over batches of one row. Class weights break that, and so
        does a loss that compares rows, as Cox's does.
        """
        if y.ndim == 1:
            y = torch.cat([y, torch.arange(min(classes, _MAX_PROBED_LABELS), device=y.device)])
        # Near the model's own outputs, which may have to be positive.
        steps = torch.arange(len(y) * like[0].numel(), device=y.device).sin()
        rows = (like[0] * (1 + steps.view(len(y), *like.shape[1:]) / 4)).requires_grad_()
        if alone:
            by_row = torch.stack(list(map(self.batch_loss, rows.split(1), y.split(1)))).mean()
        else:
            by_row = self.client_losses(rows[None], y[None], None)
        losses = by_row, self.batch_loss(rows, y)
        stacked_g, plain_g = (torch.autograd.grad(loss, rows)[0] for loss in losses)
        if not plain_g.any():  # which shows nothing
            return False
        return torch.allclose(stacked_g, plain_g, rtol=1e-3, atol=1e-6 * float(plain_g.abs().max()))


class NextTokenObjective(Objective):
    """Outputs are `(time, batch, vocab)` and targets `(time, batch)`, after any client axis."""

    ROW_AXIS = 1

    def batch_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.client_losses(outputs[None], y[None], None)[0]

    def client_losses(self, outputs: Tensor, y: Tensor, mask: Tensor | None) -> Tensor:
        real, y = self._counted(y, mask), y.clamp(min=0)
        return super().client_losses(outputs.flatten(1, 2), y.flatten(1), real)

    def mean(self, values: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        return _masked_mean(values.flatten(1), self._counted(y, mask))

    def weights_rows_equally(self, like: Tensor, y: Tensor, classes: int, alone: bool) -> bool:
        return True  # as `batch_loss` is `client_losses`

    def _counted(self, y: Tensor, mask: Tensor | None) -> Tensor:
        counted = y.ne(self.task.no_target or 0)
        return (counted if mask is None else counted & mask[:, None]).flatten(1)


def objective_of(task: Task) -> Objective:
    kind = Objective if task.no_target is None else NextTokenObjective
    if isinstance(task, TalliedTask) and not overrides(task, TalliedTask, "loss"):
        return kind(task, task.criterion, standardizes=True)
    return kind(task, lambda outputs, y: task.loss(task.predictions(outputs), y), False)


def _by_row(losses: Tensor, rows: int) -> Tensor:
    return losses.reshape(rows, -1).mean(1) if losses.ndim > 1 else losses


def _masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return values.masked_fill(~mask, 0).sum(1) / mask.sum(1).clamp(min=1)
