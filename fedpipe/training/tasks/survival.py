"""Survival analysis by Cox's proportional hazards, with Harrell's concordance index."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fedpipe.training.api.task import Task

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.data.federation import DataSpec


class Survival(Task):
    """Scores are log hazards `(batch, 1)`. Targets `(batch, 2)` are a time, and 1 for an event."""

    data_tasks, shown = ("survival",), ("cindex",)
    tunes_on_own_loss = False

    def default_settings(self, spec: DataSpec) -> dict[str, Any]:
        return {"model": "linear"} if spec.kind == "features" else {}

    def loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return the negative log partial likelihood for each event, with Breslow's ties."""
        import torch

        if scores.shape != (len(targets), 1):
            raise ValueError(f"scores must be shaped (batch, 1), not {tuple(scores.shape)}")
        keys, order = (-targets[:, 0]).sort(stable=True)
        risks, events = scores[order, 0], targets[order, 1]
        # At risk are the rows with a later time, and all with the same.
        at_risk = risks.logcumsumexp(0)[torch.searchsorted(keys, keys, right=True) - 1]
        return ((at_risk - risks) * events).sum() / events.sum().clamp(min=1)

    def metrics(self, scores: Tensor, targets: Tensor) -> dict[str, float]:
        cindex = concordance(scores[:, 0].numpy(), *targets.numpy().T)
        # Of all rows at once, as a batch's likelihood depends on its size.
        return {"cindex": cindex, "loss": float(self.loss(scores.double(), targets))}


def concordance(risks: np.ndarray, times: np.ndarray, events: np.ndarray) -> float:
    """Return how often a row with an event has a higher risk than a row that outlives it.

    As in lifelines, equal risks count half, and a row censored at an event's time outlives it.
    Without any such pair, the result is NaN.
    """
    keys = -2 * np.unique(times, return_inverse=True)[1] - (events == 0)
    order, count = keys.argsort(), len(keys)
    ranks, dead = np.unique(risks, return_inverse=True)[1][order], events[order] > 0
    outliving, halves = keys[order].searchsorted(keys[order][dead]), 0
    # Those rows come first in `order`, and divide into a block for each bit of their number. So
    # sorting within blocks counts all pairs in n log² n steps.
    for bit in range(count.bit_length()):
        by_block = np.sort((np.arange(count) >> bit) * count + ranks)
        has_block = (outliving >> bit) % 2 == 1
        blocks = (outliving[has_block] >> bit) - 1
        own = blocks * count + ranks[dead][has_block]
        below = by_block.searchsorted(own, "left") + by_block.searchsorted(own, "right")
        halves += int((below - 2 * (blocks << bit)).sum())
    return halves / (2 * int(outliving.sum())) if outliving.any() else math.nan
