"""The built-in losses. They map scores `(batch, classes)` and labels `(batch,)` to `(batch,)`."""

import torch
from torch import Tensor


def cross_entropy(scores: Tensor, y: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(scores, y, reduction="none")


def hinge(scores: Tensor, y: Tensor) -> Tensor:
    """Return Crammer and Singer's multiclass hinge loss: the maximum of s_k − s_y + [k ≠ y]."""
    others = torch.arange(scores.shape[1], device=y.device) != y[:, None]
    return (scores + others).amax(1) - scores.masked_fill(others, 0).sum(1)
