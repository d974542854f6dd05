"""Summing named tensors over stacks and ranks, in one all-reduce."""

from collections.abc import Mapping

import torch
from torch import Tensor

from fedpipe.errors import FedpipeError
from fedpipe.training.executor.distributed.group import Ranks

_COARSE, _FINE = 2.0**20, 2.0**52


class Reducer:
    """Running sums of named tensors, in the dtype of `like`.

    If `exact`, a sum does not depend on the order of its terms. Each term is then split into a
    multiple of 2⁻²⁰ and a small multiple of 2⁻⁵². float64 adds both kinds without rounding, for up
    to 2²² terms whose magnitudes total under 2³³.
    """

    def __init__(self, exact: bool, like: Tensor) -> None:
        self._exact, self._dtype, self._device = exact, like.dtype, like.device
        self._totals: dict[str, Tensor] = {}
        self._shapes: dict[str, torch.Size] = {}

    def add(self, terms: Mapping[str, Tensor]) -> None:
        """Add each term to this rank's sum of that name. Terms of one name have one shape."""
        for name, term in terms.items():
            summands = self._summands(term)
            if name in self._totals:
                _require_shape(name, term.shape, self._shapes[name])
                self._totals[name].add_(summands)
            else:
                self._totals[name], self._shapes[name] = summands.clone(), term.shape

    def agree(self, ranks: Ranks) -> None:
        """Add zeros for the terms that only other ranks have, and put all in one order."""
        for shapes in ranks.run_on_all(lambda: self._shapes):
            for name, shape in shapes.items():
                if name not in self._shapes:
                    self.add({name: torch.zeros(shape, dtype=self._dtype, device=self._device)})
                _require_shape(name, shape, self._shapes[name])
        self._totals = dict(sorted(self._totals.items()))
        self._shapes = dict(sorted(self._shapes.items()))

    def all_reduce(self, ranks: Ranks) -> dict[str, Tensor]:
        """Return each name's sum over all ranks, in the shape of its terms."""
        if ranks.world_size == 1 and not self._exact:
            return self._totals
        flat = [
            self._totals[k].reshape(1 + self._exact, n.numel()) for k, n in self._shapes.items()
        ]
        total = ranks.all_reduce(torch.cat(flat, dim=1))
        # The added zero turns −0 into 0: an idle rank's terms could change that sign.
        total = (total.sum(0) + 0.0).to(self._dtype) if self._exact else total[0]
        chunks = total.split([shape.numel() for shape in self._shapes.values()])
        named = zip(self._shapes.items(), chunks, strict=True)
        return {name: chunk.view(shape) for (name, shape), chunk in named}

    def _summands(self, term: Tensor) -> Tensor:
        """Return a term ready for adding: if exact, as `(2, elements)` float64."""
        if not self._exact:
            return term if term.dtype == self._dtype else term.to(self._dtype)
        term = term.reshape(1, -1)
        coarse = (term.double() * _COARSE).round_().div_(_COARSE)
        return torch.cat([coarse, (term - coarse).mul_(_FINE).round_().div_(_FINE)])


def _require_shape(name: str, shape: torch.Size, known: torch.Size) -> None:
    if shape != known:
        raise FedpipeError(
            f"clients sent {name!r} shaped {tuple(known)} and {tuple(shape)}, which cannot be "
            "added. Give each shape a name of its own, or get each client's with `round.ask`."
        )
