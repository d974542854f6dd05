"""FedBuff's discount of late updates (Nguyen et al., arXiv:2106.06639): Δᵢ/√(1 + staleness)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fedpipe.training.parts.base import Part

if TYPE_CHECKING:
    from fedpipe.training.parts.context import Round, Updates


class StalenessDiscount(Part):
    def on_send(self, round: Round, updates: Updates) -> None:
        updates.delta /= updates.delta.new_tensor((1 + updates.staleness) ** 0.5)[:, None]
