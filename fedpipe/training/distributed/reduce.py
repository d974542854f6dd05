"""Summing named tensors over stacks and ranks, in one all-reduce."""

from collections.abc import Mapping

import torch
from torch import Tensor

from fedpipe.training.distributed.group import Ranks

_COARSE, _FINE = 2.0**20, 2.0**52


class Reducer:
    """Running sums of named tensors, in the dtype of `like`.

    If `exact`, a sum does not depend on the order of its terms. Each term is then split into a
    multiple of 2⁻²⁰ and a small multiple of 2⁻⁵². float64 adds both kinds without rounding, for up
    to 2²² terms whose magnitudes total under 2³³.
    """

    def __init__(self, exact: bool, like: Tensor) -> None:
        self._exact, self._dtype = exact, like.dtype
        self._totals: dict[str, Tensor] = {}
        self._shapes: dict[str, torch.Size] = {}

    def add(self, terms: Mapping[str, Tensor]) -> None:
        """Add each term to this rank's sum of that name. Terms of one name have one shape."""
        for name, term in terms.items():
            summands = self._summands(term.reshape(1, -1))
            if name in self._totals:
                self._totals[name].add_(summands)
            else:
                self._totals[name], self._shapes[name] = summands.clone(), term.shape

    def all_reduce(self, ranks: Ranks) -> dict[str, Tensor]:
        """Return each name's sum over all ranks, in the shape of its terms."""
        total = ranks.all_reduce(torch.cat(list(self._totals.values()), dim=1))
        # The added zero turns −0 into 0: an idle rank's terms could change that sign.
        total = (total.sum(0) + 0.0).to(self._dtype) if self._exact else total[0]
        chunks = total.split([shape.numel() for shape in self._shapes.values()])
        named = zip(self._shapes.items(), chunks, strict=True)
        return {name: chunk.view(shape) for (name, shape), chunk in named}

    def _summands(self, term: Tensor) -> Tensor:
        """Return a term `(1, elements)` ready for adding: if exact, as `(2, elements)` float64."""
        if not self._exact:
            return term.to(self._dtype)
        coarse = (term.double() * _COARSE).round_().div_(_COARSE)
        return torch.cat([coarse, (term - coarse).mul_(_FINE).round_().div_(_FINE)])
