"""The server's optimizers. Adam and Yogi are those of Reddi et al., arXiv:2003.00295."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fedpipe.training.parts.base import Part

if TYPE_CHECKING:
    from torch import Tensor

_BETA_1, _BETA_2, _TAU = 0.9, 0.99, 1e-3


class ServerOptimizer(Part):
    """SGD, with `server_momentum`."""

    def step(self, x: Tensor, gradient: Tensor) -> Tensor:
        """Return the next x. `gradient` is from `Algorithm.aggregate`. Both are `(parameters,)`."""
        if momentum := self.settings.server_momentum:
            gradient = self.state["m"] = momentum * self.state.get("m", 0) + gradient
        return x - self.settings.server_lr * gradient


class FedAdam(ServerOptimizer):
    def step(self, x: Tensor, gradient: Tensor) -> Tensor:
        state = self.state
        m = state["m"] = _BETA_1 * state.get("m", 0) + (1 - _BETA_1) * gradient
        v = state.get("v", _TAU**2)
        state["v"] = v - (1 - _BETA_2) * self._excess(v, gradient**2)
        return x - self.settings.server_lr * m / (state["v"].sqrt() + _TAU)

    def _excess(self, v: Tensor | float, square: Tensor) -> Tensor:
        return v - square


class FedYogi(FedAdam):
    def _excess(self, v: Tensor | float, square: Tensor) -> Tensor:
        return square * (v - square).sign()
