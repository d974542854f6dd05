"""From a batch's gradient to the next local model: decay, direction, clipping and optimizer."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from fedpipe.training.api.algorithm import Direction, Move, Tensors, clip_factor
from fedpipe.training.executor.chain import Chain
from fedpipe.training.executor.layout import ModelLayout


class LocalUpdate:
    """Holds the local optimizer's state for the clients of `like`, `(clients, parameters)`."""

    def __init__(self, chain: Chain, layout: ModelLayout, like: Tensor) -> None:
        self._chain, self._layout, self._optimizer = chain, layout, chain.local_optimizer
        self._vectors = [torch.empty_like(like) for _ in range(self._optimizer.num_vectors)]
        self._steps = like.new_zeros((), dtype=torch.float64)
        self._dtype, self._take_step = like.dtype, chain.hook("update", self._optimizer)
        self._masks: dict[tuple[str, ...] | None, Tensor | None] = {None: None}
        self._mask: Tensor | None = None  # (parameters,): 1 where they train, if not all do
        self._directs = False

    def reset(self, count: int, only: tuple[str, ...] | None, hooks: bool) -> None:
        """Start afresh for `count` clients, who train the parameters named in `only`, or all."""
        for tensor in self.state(count):
            tensor.zero_()
        if only is not None and only not in self._masks:
            self._masks[only] = self._layout.mask_of(only).to(self._dtype)
        self._mask, self._directs = self._masks[only], hooks and self._chain.has_direction

    def state(self, count: int) -> list[Tensor]:
        return [self._steps, *(vector[:count] for vector in self._vectors)]

    def __call__(self, y: Tensor, g: Tensor, lr: Tensor, given: Tensors) -> None:
        """Update `y` in place. `g`, which is shaped like it, is overwritten.

        `lr` is a scalar or `(clients, 1)`, and is zero for a client that has no batches left.
        """
        settings, optimizer = self._chain.settings, self._optimizer
        if settings.weight_decay and not optimizer.decays_weights:
            g.add_(y, alpha=settings.weight_decay)
        d, correction, z = self._direction(g, y, given) if self._directs else (g, None, None)
        if (mask := self._mask) is not None:
            d, lr = d * mask, lr * mask
            correction = None if correction is None else correction * mask
        corrected = d if correction is None else d + correction
        factor = clip_factor(settings, corrected, z) if settings.clip else None
        vectors = [vector[: len(y)] for vector in self._vectors]
        self._take_step(y, Move(d, correction, corrected, factor, lr), vectors, self._steps)

    def _direction(self, g: Tensor, y: Tensor, given: Tensors) -> Direction:
        """Return the algorithm's direction for the shared parameters, and `g` for the others."""
        shared, direction = self._layout.shared, self._chain.hook("direction")
        if shared == y.shape[1]:
            return direction(g, y, given)
        d, correction, z = direction(g[:, :shared], y[:, :shared], given)
        d = torch.cat([d.expand(len(y), -1), g[:, shared:]], 1)
        padding = 0, y.shape[1] - shared
        return Direction(d, None if correction is None else pad(correction, padding), z)
