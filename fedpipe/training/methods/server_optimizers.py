"""The server's optimizers. Adam and Yogi are those of Reddi et al., arXiv:2003.00295."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from fedpipe.options import BelowOne, Positive
from fedpipe.training.api.part import Part, argument

if TYPE_CHECKING:
    from torch import Tensor


class ServerOptimizer(Part):
    """SGD, with `server_momentum`."""

    def step(self, x: Tensor, gradient: Tensor) -> Tensor:
        """Return the next x. `gradient` is from `Algorithm.aggregate`. Both are `(parameters,)`."""
        if momentum := self.settings.server_momentum:
            gradient = self.state["m"] = momentum * self.state.get("m", 0) + gradient
        return x - self.settings.server_lr * gradient


@dataclass(eq=False)
class FedAdam(ServerOptimizer):
    beta1: BelowOne = argument("The decay of the first moment.", 0.9)
    beta2: BelowOne = argument("The decay of the second moment.", 0.99)
    tau: Positive = argument("The adaptivity τ, added to the denominator.", 1e-3)

    def step(self, x: Tensor, gradient: Tensor) -> Tensor:
        state = self.state
        m = state["m"] = self.beta1 * state.get("m", 0) + (1 - self.beta1) * gradient
        v = state.get("v", self.tau**2)
        state["v"] = v - (1 - self.beta2) * self._excess(v, gradient**2)
        return x - self.settings.server_lr * m / (state["v"].sqrt() + self.tau)

    def _excess(self, v: Tensor | float, square: Tensor) -> Tensor:
        return v - square


class FedYogi(FedAdam):
    def _excess(self, v: Tensor | float, square: Tensor) -> Tensor:
        return square * (v - square).sign()
