"""The local steps of a stack of clients.

Every tensor that a step reads or writes stays at one address, so a graph can replay the step.
"""

from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from fedpipe.data.device import to_device
from fedpipe.data.sampling.round_plan import RoundPlan
from fedpipe.training.algorithms.base import Algorithm, Tensors
from fedpipe.training.algorithms.clipping import clip_factor
from fedpipe.training.batches import Batches, Shape
from fedpipe.training.engines.base import Engine
from fedpipe.training.engines.cuda_graphs.compare import StepState
from fedpipe.training.engines.cuda_graphs.obstacles import obstacle_to_capture
from fedpipe.training.engines.cuda_graphs.replay import Graphs
from fedpipe.training.runtime.signals import Watchdog

# A graph launches the same kernels, so only the order of atomic sums may differ. The coarser types
# can then round the other way.
_TOLERANCES = {"fp32": 1e-3, "tf32": 1e-2, "bf16": 3e-2}


class Mode(Enum):
    MOVE = auto()
    STAY = auto()  # gradients at x, each batch counting alike
    POOL = auto()  # gradients at x, each row counting alike


class Stack:
    """Room for `size` clients. After `train`, the first rows of its tensors hold the outcome."""

    def __init__(
        self,
        engine: Engine,
        algorithm: Algorithm,
        batches: Batches,
        x: Tensor,
        size: int,
        graphs: Graphs | None,
    ) -> None:
        self.engine, self._batches, self._graphs = engine, batches, graphs
        self._algorithm, self._settings = algorithm, algorithm.settings
        self.y = x.new_empty(size, len(x))
        self.loss = x.new_empty(size)  # summed over rows
        self.gradients = x.new_empty(size, 0)  # summed; given room when first needed
        self._velocity = x.new_empty(size, len(x) if self._settings.momentum else 0)
        self._lr = x.new_empty(())
        self._held: dict[str, Tensor] = {}
        self._names: tuple[str, ...] = ()
        self._mode, self._summing = Mode.MOVE, False
        self._tried: set[tuple[str, ...]] = set()

    def begin(self, x: Tensor, lr: float, given: Tensors, count: int, mode: Mode) -> None:
        self._mode, self._names = mode, tuple(given)
        self._summing = mode is not Mode.MOVE or self._algorithm.needs_gradient
        if self._summing and not self.gradients.numel():
            self.gradients = torch.empty_like(self.y)
        self.y[:count] = x
        self._lr.fill_(lr)
        for total in (self.loss, self.gradients, self._velocity):
            total[:count].zero_()
        for name, value in given.items():
            if name not in self._held:
                shape = (len(self.y), *value.shape[1:]) if value.ndim > 1 else value.shape
                self._held[name] = value.new_empty(shape)
            _first(self._held[name], count).copy_(value)
        untried = count and mode is Mode.MOVE and self._names not in self._tried
        if self._graphs and not self.why_uncaptured and untried:
            # A user's algorithm may branch on a tensor, which no graph can replay.
            self._tried.add(self._names)
            d, y = torch.ones_like(self.y[:count]), self.y[:count]
            if op := obstacle_to_capture(lambda: self._algorithm.direction(d, y, given), y.device):
                self._graphs.give_up(f"{op} in the algorithm's `direction` needs the host")

    @property
    def why_uncaptured(self) -> str | None:
        """Why this stack began with graphs and has given them up, if it has."""
        return self._graphs.given_up if self._graphs else None

    def train(self, plan: RoundPlan, pulse: Watchdog) -> None:
        # Also once graphs are given up: other shapes would give other bits than on other ranks.
        if self.engine.stacks or self._graphs:
            self._train_masked(plan, pulse)
        else:
            self._train_alone(plan, pulse)

    def _train_alone(self, plan: RoundPlan, pulse: Watchdog) -> None:
        """With as few calls of torch as can be: at each, threads side by side queue for the GIL."""
        for rows, x, target in self._batches.of_one(plan):
            if not pulse.beat():
                return
            g, loss = self.engine.gradient(self.y, x, target, None)
            self.loss.add_(loss, alpha=rows)
            self._follow(self.y, g, rows, self._lr)

    def _train_masked(self, plan: RoundPlan, pulse: Watchdog) -> None:
        gather = self._batches.gather
        slots = to_device(np.stack([plan.rows, plan.draws], 1), self.y.device)
        few = self._graphs is not None and self.engine.stacks
        for time, shape in enumerate(self._batches.shapes(plan, few)):
            if not pulse.beat():
                return
            part = slice(shape.clients) if self.engine.stacks else 0, slice(shape.rows)
            inputs = [slots[time, :, *part]]
            if gather.resident:
                step = partial(self._gather_and_step, shape)
            else:
                batch = gather(plan.rows[time, *part], plan.draws[time, *part], shape.lengths)
                leaves, structure = tree_flatten(batch)
                step = partial(self._step_on, shape, structure)
                inputs += leaves
            if self._graphs is None:
                step(*inputs)
            else:
                key = shape, self._mode, self._names
                self._graphs.run(key, step, inputs, partial(self._state, shape.clients))

    def _state(self, count: int) -> StepState:
        """What a step of the first `count` clients may change."""
        own = [tensor[:count] for tensor in (self.y, self.loss, self.gradients, self._velocity)]
        given = [_first(self._held[name], count) for name in self._names]
        model, settings = self.engine.model, self._settings
        tolerance = 0 if settings.deterministic else _TOLERANCES[settings.precision]
        return StepState([*own, *given, *model.buffers()], model, tolerance)

    def _gather_and_step(self, shape: Shape, slots: Tensor) -> None:
        rows, draws = slots
        self._step(shape.clients, rows, *self._batches.gather(rows, draws, shape.lengths))

    def _step_on(self, shape: Shape, structure: Any, slots: Tensor, *leaves: Tensor) -> None:
        self._step(shape.clients, slots[0], *tree_unflatten(leaves, structure))

    def _step(self, count: int, rows: Tensor, x: Any, target: Tensor) -> None:
        y, mask = self.y[:count], rows >= 0
        g, losses = self.engine.gradient(y, x, target, mask)
        real = mask.sum(-1, dtype=y.dtype).view(count, 1)
        self.loss[:count].addcmul_(losses, real[:, 0])
        self._follow(y, g, real, self._lr * real.clamp(max=1))

    def _follow(self, y: Tensor, g: Tensor, rows: Tensor | int, rates: Tensor) -> None:
        if self._summing:  # a finished client's g is zero
            self.gradients[: len(y)].add_(g * rows if self._mode is Mode.POOL else g)
        if self._mode is Mode.MOVE:
            self._move(y, g, rates)

    def _move(self, y: Tensor, g: Tensor, rates: Tensor) -> None:
        """One step along the algorithm's direction. A finished client's rate is zero."""
        settings = self._settings
        if settings.weight_decay:
            g.add_(y, alpha=settings.weight_decay)
        given = {name: _first(self._held[name], len(y)) for name in self._names}
        d, correction, z = self._algorithm.direction(g, y, given)
        whole = d if correction is None else d + correction
        factor = clip_factor(settings, whole, z) if settings.clip else None
        clipped = rates if factor is None else rates * factor
        if not settings.momentum:
            y.addcmul_(whole, clipped, value=-1)
            return
        velocity = self._velocity[: len(y)]
        torch.add(
            d if factor is None else d * factor, velocity, alpha=settings.momentum, out=velocity
        )
        y.addcmul_(velocity, rates, value=-1)
        if correction is not None:
            y.addcmul_(correction, clipped, value=-1)


def _first(tensor: Tensor, count: int) -> Tensor:
    return tensor[:count] if tensor.ndim > 1 else tensor
