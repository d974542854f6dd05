"""An attack on data, applied where rows become tensors, so that no way to the rows bypasses it."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from fedpipe.data.batch.gather import Batch, Gatherer, Indices
from fedpipe.data.device import to_device
from fedpipe.errors import FedpipeError


class Poisoned(Gatherer):
    """Gathers like `clean`, and passes the `attackers_rows` among all `rows` through `poison`."""

    def __init__(
        self, clean: Gatherer, poison: Callable[..., Batch], attackers_rows: np.ndarray, rows: int
    ) -> None:
        vars(self).update(vars(clean))
        self._poison, self.is_attackers = poison, np.zeros(rows, bool)
        self._is_attackers = to_device(self.is_attackers, self.device)
        self._attackers_rows, self._is_on = attackers_rows, False
        self.switch(True)

    def switch(self, is_on: bool) -> None:
        """Start or stop poisoning. The mask changes in place, as a CUDA graph may read it."""
        if is_on != self._is_on:
            self._is_on = self.is_attackers[self._attackers_rows] = is_on
            self._is_attackers.copy_(to_device(self.is_attackers, self.device))

    def __call__(
        self, rows: Indices, draws: Indices | None = None, lengths: Sequence[int] | None = None
    ) -> Batch:
        data, target = super().__call__(rows, draws, lengths)
        if isinstance(rows, np.ndarray):
            if not self.is_attackers[rows].any():
                return data, target
            rows = to_device(np.array(rows), self.device)
        chosen, last = self._is_attackers[rows], rows.ndim - 1
        flat = data.flatten(0, last) if isinstance(data, Tensor) else data
        new_data, new_target = self._poison(rows.flatten(), flat, target.flatten(0, last))
        if new_data is not flat:
            if not isinstance(data, Tensor):
                raise FedpipeError("`poison` can change the labels of texts, but not their words.")
            data = _where(chosen, new_data, data)
        return data, _where(chosen, new_target, target)


def _where(chosen: Tensor, new: Tensor, old: Tensor) -> Tensor:
    if new.numel() != old.numel():
        raise FedpipeError("`poison` must return `data` and `target` in the shapes that it got.")
    condition = chosen.view(*chosen.shape, *[1] * (old.ndim - chosen.ndim))
    return new.reshape(old.shape).to(old.dtype).where(condition, old)
