"""Giving each pixel of an image a class, of which 0 is the background."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fedpipe.training.api.task import TalliedTask
from fedpipe.training.tasks.metrics import ratio

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.data.federation import DataSpec


class Segmentation(TalliedTask):
    """Scores are `(batch, classes, height, width)`, and targets `(batch, height, width)`.

    A target of 255 marks a pixel that counts in neither the loss nor the metrics.
    """

    data_tasks = ("segmentation",)
    losses, shown = ("cross_entropy_dice",), ("dice", "iou")
    tallied = slice(1)

    def default_settings(self, spec: DataSpec) -> dict[str, Any]:
        return {**super().default_settings(spec), "model": "unet"}

    def shape_of_scores(self, targets: Tensor) -> tuple[int, ...]:
        return len(targets), self.spec.num_classes, *targets.shape[1:]

    def row_statistics(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return each image's mean Dice and IoU over the classes in its mask or its prediction.

        The background and ignored pixels are left out. An image that rightly gets nothing else
        scores 1.
        """
        import torch

        classes = torch.arange(1, scores.shape[1], device=scores.device)[:, None, None]
        # `max` is many times faster than `argmax` along an axis that is not the last.
        best = scores.max(1).indices.masked_fill_(targets >= scores.shape[1], 0)
        predicted, true = best[:, None] == classes, targets[:, None] == classes
        both, either = (predicted & true).sum((2, 3)), (predicted | true).sum((2, 3))
        by_class = torch.stack([2 * both / (either + both), both / either])
        return by_class.nanmean(2).nan_to_num(1)

    def summary(self, stats: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        return dict(zip(self.shown, stats.mean(1, dtype=np.float64).tolist(), strict=False))

    def score(self, sums: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return ratio(sums[0], rows)
