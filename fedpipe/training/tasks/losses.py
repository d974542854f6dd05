"""The built-in losses. They map scores `(batch, outputs)` and `y` to `(batch,)`.

`y` holds classes `(batch,)`, or for `mse` is shaped like the scores. `bce` takes both.
"""

import torch
from torch import Tensor


def cross_entropy(scores: Tensor, y: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(scores, y, reduction="none")


# A loss may have a quicker way to a batch's mean.
vars(cross_entropy)["of_batch"] = torch.nn.functional.cross_entropy


def hinge(scores: Tensor, y: Tensor) -> Tensor:
    """Return Crammer and Singer's multiclass hinge loss: the maximum of s_k − s_y + [k ≠ y]."""
    others = torch.arange(scores.shape[1], device=y.device) != y[:, None]
    return (scores + others).amax(1) - scores.masked_fill(others, 0).sum(1)


def mse(scores: Tensor, y: Tensor) -> Tensor:
    """Return the squared error, averaged over the targets."""
    return (scores - y).square().mean(1)


def bce(scores: Tensor, y: Tensor) -> Tensor:
    """Return the binary cross-entropy of each label's score as a logit, summed over the labels."""
    y = y[:, None].to(scores.dtype) if y.ndim == 1 else y
    return torch.nn.functional.binary_cross_entropy_with_logits(scores, y, reduction="none").sum(1)


def cross_entropy_dice(scores: Tensor, y: Tensor) -> Tensor:
    """Return each image's mean cross-entropy, plus 1 − its mean soft Dice of the classes but 0.

    `scores` are `(batch, classes, height, width)`, and `y` is `(batch, height, width)`. A pixel
    whose `y` is past the last class is ignored.
    """
    log_p = scores.log_softmax(1).flatten(2)
    # Not `nll_loss`, which has no deterministic kernel for images on a GPU.
    true = y.flatten(1)[:, None] == torch.arange(scores.shape[1], device=y.device)[:, None]
    counted = y.flatten(1) < scores.shape[1]
    p, wanted = log_p[:, 1:].exp() * counted[:, None], true[:, 1:]
    # With the 1s, a class that an image lacks is rewarded for staying away.
    dice = (2 * (p * wanted).sum(2) + 1) / (p.sum(2) + wanted.sum(2) + 1)
    return 1 - dice.mean(1) - (log_p * true).sum(1).sum(1) / counted.sum(1).clamp(min=1)
