"""From what is kept of each row's scores to a task's metrics, of a whole part or of each client."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpipe.errors import unknown_name
from fedpipe.training.api.part import overrides
from fedpipe.training.api.task import TalliedTask
from fedpipe.training.executor.objective import Objective
from fedpipe.training.executor.user_errors import explain_failure, mistake


class Scoring:
    """Keeps each row's loss and all its scores, for the task's own `metrics`.

    `stats` are shaped `(statistics, rows)`, and `targets` are as the source has them.
    """

    def __init__(self, objective: Objective) -> None:
        self.objective, self.task = objective, objective.task
        self.names: list[str] = []  # of the metrics, the main one first, once a part has them
        self._shape: tuple[int, ...] = ()  # of one row's scores

    def directions(self) -> dict[str, str]:
        """Return for each metric, the main one first, whether it is to be a `max` or a `min`."""
        return {
            name: "min" if name in (*self.task.minimize, "loss") else "max" for name in self.names
        }

    def loss(self, stats: np.ndarray, targets: np.ndarray) -> float:
        return float(stats[0].mean(dtype=np.float64))

    def row_statistics(self, outputs: Tensor, y: Tensor) -> Tensor:
        self._shape = outputs.shape[1:]
        losses = self.objective.row_losses(outputs, y)
        return torch.cat([losses[None], outputs.reshape(len(y), -1).T])

    def metrics(self, stats: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        """Return the metrics of a whole part. One that is undefined there is None."""
        if not np.isfinite(stats[1:]).all():
            return {"loss": math.nan}
        with explain_failure(f"`metrics` of {type(self.task).__name__}", self.task.metrics):
            found = self._own_metrics(stats, targets)
        self.names = self.names or list(found)
        for name in (name for name in self.task.minimize if name not in found):
            raise mistake(
                self.task, "metrics", f"`minimize`: {unknown_name('metric', name, found)}"
            )
        return {k: v if math.isfinite(v) or k == "loss" else None for k, v in found.items()}

    def for_clients(self, stats: np.ndarray | Tensor) -> Any:
        """Return those of the statistics that `by_group` needs."""
        return stats

    def by_group(
        self, stats: np.ndarray, targets: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        """Return the main metric of each of `count` groups of rows. NaN is for none."""
        scores, order = np.full(count, np.nan), np.argsort(groups, kind="stable")
        ends = np.bincount(groups, minlength=count).cumsum()[:count]
        for group, rows in enumerate(np.split(order, ends)[:count]):
            # A few rows may all have one class or no event, which many metrics refuse.
            with suppress(ArithmeticError, ValueError):
                if len(rows):
                    found = self._own_metrics(stats[:, rows], targets[rows])
                    scores[group] = found.get(self.names[0], np.nan)
        return np.where(np.isfinite(scores), scores, np.nan)

    def _own_metrics(self, stats: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        task, outputs = self.task, torch.from_numpy(stats[1:].T.copy()).view(-1, *self._shape)
        with torch.no_grad():
            found = task.metrics(task.predictions(outputs), torch.tensor(targets))
        try:
            is_named = isinstance(found, Mapping) and all(name.isidentifier() for name in found)
            numbers = {name: float(found[name]) for name in found} if is_named else None
        except (TypeError, ValueError, AttributeError, RuntimeError):
            numbers = None
        if numbers is None:
            wanted = "must return a dict with one number under each name, such as {'cindex': 0.7}."
            raise mistake(task, "metrics", f"`metrics` of {type(task).__name__} {wanted}")
        numbers.setdefault("loss", self.loss(stats, targets))
        return numbers


class Tallies(Scoring):
    """Keeps only the `row_statistics` of a `TalliedTask`, and last the loss unless it has that."""

    task: TalliedTask

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self.names, self._adds_loss = list(self.task.shown), self.task.no_target is None

    def row_statistics(self, outputs: Tensor, y: Tensor) -> Tensor:
        stats = self.task.row_statistics(outputs, y)
        if not self._adds_loss:
            return stats
        return torch.cat([stats, self.objective.row_losses(outputs, y)[None]])

    def metrics(self, stats: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        if not self._adds_loss:
            return self.task.summary(stats, targets)
        loss = float(stats[-1].mean(dtype=np.float64))
        return self.task.summary(stats[:-1], targets) | {"loss": loss}

    def loss(self, stats: np.ndarray, targets: np.ndarray) -> float:
        return self.metrics(stats, targets)["loss"]

    def for_clients(self, stats: np.ndarray | Tensor) -> Any:
        return stats[:-1][self.task.tallied]

    def by_group(
        self, stats: np.ndarray, targets: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        sums = np.array([np.bincount(groups, of_rows, count)[:count] for of_rows in stats], float)
        rows = np.bincount(groups, minlength=count)[:count]
        # A model that has diverged must not pass for one without a score.
        scores = np.nan_to_num(self.task.score(sums, rows), nan=np.inf, posinf=np.inf)
        return np.where(rows > 0, scores, np.nan)


def scoring_of(objective: Objective) -> Scoring:
    task = objective.task
    if not isinstance(task, TalliedTask):
        return Scoring(objective)
    if overrides(task, TalliedTask, "metrics") and task.no_target is not None:
        raise mistake(
            task,
            "metrics",
            "the scores of all tokens would not fit into memory. In place of `metrics`, override "
            "`row_statistics` and `summary`.",
        )
    is_as_trained = objective.standardizes or not overrides(task, TalliedTask, "as_trained")
    is_tallied = is_as_trained and not overrides(task, TalliedTask, "metrics")
    return Tallies(objective) if is_tallied else Scoring(objective)
