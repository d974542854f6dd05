"""EPISODE++ (Crawshaw, Bao and Liu, 2023): SCAFFOLD, with steps clipped if ‖c‖ > γ/η."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fedpipe.training.algorithms.base import Direction, Tensors
from fedpipe.training.algorithms.scaffold import Scaffold

if TYPE_CHECKING:
    from torch import Tensor


class EpisodePlusPlus(Scaffold):
    def direction(self, d: Tensor, y: Tensor, given: Tensors) -> Direction:
        return Direction(d, given.get("correction"), z=given.get("c"))
