"""The clients' optimizers. Each starts afresh whenever a client starts to train."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fedpipe.options import BelowOne, Positive
from fedpipe.training.api.algorithm import Move
from fedpipe.training.api.part import Part, argument

if TYPE_CHECKING:
    from torch import Tensor
    from torch.optim import Optimizer


class LocalOptimizer(Part):
    """Override `velocity`. It is replayed in a CUDA graph, so it changes its vectors in place."""

    default_lr = 0.05
    num_vectors = 0  # how many vectors each client needs, such as Adam's two moments
    decays_weights = False  # if True, weight decay is left to the optimizer and stays out of d

    def velocity(self, d: Tensor, vectors: Sequence[Tensor], t: Tensor) -> Tensor:
        """Return v for the step y ← y − η·v.

        `d` and each of `vectors`, which start at zero, are `(clients, parameters)`. The scalar `t`
        counts the steps from 1.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `velocity`")

    def update(self, y: Tensor, move: Move, vectors: Sequence[Tensor], t: Tensor) -> None:
        """Take the step, in place. `t` holds the number of steps before this one."""
        d = move.corrected if move.factor is None else move.corrected * move.factor
        y.addcmul_(self.velocity(d, vectors, t.add_(1)), move.lr, value=-1)

    def for_torch(self, parameters: Iterable[Any], lr: float, decay: float) -> Optimizer:
        """Return this optimizer for `client.optimizer()`, with the weight decay `decay`."""
        from fedpipe.training.methods.torch_optimizers import FlatOptimizer

        return FlatOptimizer(self, parameters, lr, decay)


class Sgd(LocalOptimizer):
    """SGD with `momentum`. A correction stays out of the momentum buffer."""

    @property
    def num_vectors(self) -> int:  # type: ignore[override]
        return 1 if self.settings.momentum else 0

    def update(self, y: Tensor, move: Move, vectors: Sequence[Tensor], t: Tensor) -> None:
        d, correction, corrected, factor, lr = move
        clipped_lr = lr if factor is None else lr * factor
        if not vectors:
            y.addcmul_(corrected, clipped_lr, value=-1)
            return
        import torch

        [buffer], momentum = vectors, self.settings.momentum
        torch.add(d if factor is None else d * factor, buffer, alpha=momentum, out=buffer)
        y.addcmul_(buffer, lr, value=-1)
        if correction is not None:
            y.addcmul_(correction, clipped_lr, value=-1)

    def for_torch(self, parameters: Iterable[Any], lr: float, decay: float) -> Optimizer:
        from torch.optim import SGD

        from fedpipe.training.methods.torch_optimizers import PlainSgd

        if not self.settings.momentum:
            return PlainSgd(parameters, lr, decay)
        return SGD(parameters, lr, self.settings.momentum, weight_decay=decay)


@dataclass(eq=False)
class Adam(LocalOptimizer):
    """`torch.optim.Adam`."""

    beta1: BelowOne = argument("The decay of the first moment.", 0.9)
    beta2: BelowOne = argument("The decay of the second moment.", 0.999)
    eps: Positive = argument("Added to the denominator.", 1e-8)

    default_lr = 0.001
    num_vectors = 2

    def velocity(self, d: Tensor, vectors: Sequence[Tensor], t: Tensor) -> Tensor:
        m, v = vectors
        m.lerp_(d, 1 - self.beta1)
        v.mul_(self.beta2).addcmul_(d, d, value=1 - self.beta2)
        # `t` is float64, in which 1 − βᵗ keeps its digits. Both bias corrections are folded into
        # two scalars, which saves a pass over the parameters.
        first, second = 1 - self.beta1**t, (1 - self.beta2**t).sqrt()
        return m / v.sqrt().add_(self.eps * second).mul_(first / second)

    def for_torch(self, parameters: Iterable[Any], lr: float, decay: float) -> Optimizer:
        from torch import optim

        kind = optim.AdamW if self.decays_weights else optim.Adam
        return kind(parameters, lr, (self.beta1, self.beta2), self.eps, decay)


class AdamW(Adam):
    """`torch.optim.AdamW`."""

    decays_weights = True

    def update(self, y: Tensor, move: Move, vectors: Sequence[Tensor], t: Tensor) -> None:
        if decay := self.settings.weight_decay:
            y.mul_(1 - decay * move.lr)
        super().update(y, move, vectors, t)
