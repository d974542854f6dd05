"""Gradient clipping, which every algorithm applies in the same way."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.training.settings import Settings


def clip_factor(settings: Settings, d: Tensor, z: Tensor | None = None) -> Tensor:
    """Return 1 where ‖z‖ ≤ γ/η, and elsewhere the factor that gives the step η·d the length γ.

    `d` is shaped `(..., parameters)` and the result `(..., 1)`. By default `z` is `d`.
    """
    import torch

    assert settings.clip is not None
    # A milestone scales γ and η alike, so their ratio is a constant.
    limit = settings.clip / settings.lr
    length = torch.linalg.vector_norm(d, dim=-1, keepdim=True)
    trigger = length if z is None else torch.linalg.vector_norm(z, dim=-1, keepdim=True)
    return (limit / (length + 1e-10)).masked_fill_(trigger <= limit, 1)
