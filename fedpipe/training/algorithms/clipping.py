"""The clipped step that all algorithms share."""

import torch
from torch import Tensor

from fedpipe.training.settings import Settings


def clip_factor(settings: Settings, d: Tensor, z: Tensor | None = None) -> Tensor:
    """For each row: 1 if ‖z‖ ≤ γ/η, and else what gives the step η·d the length γ."""
    assert settings.clip is not None
    # A milestone scales γ and η alike, so their ratio is a constant.
    limit = settings.clip / settings.lr
    length = torch.linalg.vector_norm(d, dim=-1, keepdim=True)
    trigger = length if z is None else torch.linalg.vector_norm(z, dim=-1, keepdim=True)
    return (limit / (length + 1e-10)).masked_fill_(trigger <= limit, 1)
