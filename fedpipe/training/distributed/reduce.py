"""Named sums over stacks and ranks, in one all-reduce."""

from collections.abc import Mapping

import torch
from torch import Tensor

from fedpipe.training.distributed.group import Ranks

_COARSE, _FINE = 2.0**20, 2.0**52


class Sums:
    """If `exact`, the result does not depend on the order of the terms.

    Each term is then cut into a multiple of 2⁻²⁰ and a small multiple of 2⁻⁵². float64 adds those
    without rounding, for up to 2²² terms whose magnitudes total under 2³³.
    """

    def __init__(self, exact: bool, like: Tensor) -> None:
        self._exact, self._dtype = exact, like.dtype
        self._totals: dict[str, Tensor] = {}
        self._shapes: dict[str, torch.Size] = {}

    def add(self, terms: Mapping[str, Tensor]) -> None:
        for name, term in terms.items():
            parts = self._parts(term.reshape(1, -1))
            if name in self._totals:
                self._totals[name].add_(parts)
            else:
                self._totals[name], self._shapes[name] = parts.clone(), term.shape

    def over(self, ranks: Ranks) -> dict[str, Tensor]:
        total = ranks.add_up(torch.cat(list(self._totals.values()), dim=1))
        # The added zero turns −0 into 0: an idle rank's terms could change that sign.
        total = (total.sum(0) + 0.0).to(self._dtype) if self._exact else total[0]
        pieces = total.split([shape.numel() for shape in self._shapes.values()])
        named = zip(self._shapes.items(), pieces, strict=True)
        return {name: piece.view(shape) for (name, shape), piece in named}

    def _parts(self, term: Tensor) -> Tensor:
        if not self._exact:
            return term.to(self._dtype)
        coarse = (term.double() * _COARSE).round_().div_(_COARSE)
        return torch.cat([coarse, (term - coarse).mul_(_FINE).round_().div_(_FINE)])
