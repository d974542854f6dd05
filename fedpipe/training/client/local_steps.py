"""The local SGD steps of one stack of clients.

Every tensor that a step reads or writes stays at one address, so a CUDA graph can replay the step.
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
from fedpipe.training.batches import ClientBatches, StepShape
from fedpipe.training.engines.base import Engine
from fedpipe.training.engines.cuda_graphs.compare import StepState
from fedpipe.training.engines.cuda_graphs.obstacles import obstacle_to_capture
from fedpipe.training.engines.cuda_graphs.replay import StepGraphs
from fedpipe.training.runtime.signals import Watchdog
from fedpipe.training.settings import Settings

# How far a graph's replay may differ from the eager step. Both launch the same kernels, so only the
# order of atomic sums may differ, which can change the rounding of the less precise types.
_REPLAY_TOLERANCES = {"fp32": 1e-3, "tf32": 1e-2, "bf16": 3e-2}


class StepMode(Enum):
    """What a local step does with its gradient."""

    UPDATE = auto()  # update the local models
    SUM_OVER_BATCHES = auto()  # stay at x, and sum gradients with equal weight for each batch
    SUM_OVER_ROWS = auto()  # stay at x, and sum gradients with equal weight for each row


class LocalTrainer:
    """Buffers for training up to `size` clients at once, and the local steps that update them.

    Call `reset` and then `run_local_steps`. After training n clients, `[:n]` of these tensors
    holds the results:

    - `y`, `(size, parameters)`: the local models
    - `loss`, `(size,)`: each client's loss, summed over the rows of its batches
    - `gradients`, `(size, parameters)`: the summed gradients. It has no columns until it is needed
    """

    def __init__(
        self,
        engine: Engine,
        algorithm: Algorithm,
        batches: ClientBatches,
        x: Tensor,
        size: int,
        graphs: StepGraphs | None,
    ) -> None:
        self.engine, self._algorithm = engine, algorithm
        self._batches, self._graphs = batches, graphs
        self._settings: Settings = algorithm.settings
        self.y = x.new_empty(size, len(x))
        self.loss = x.new_empty(size)
        self.gradients = x.new_empty(size, 0)
        self._momentum_buffer = x.new_empty(size, len(x) if self._settings.momentum else 0)
        self._lr = x.new_empty(())
        # Copies of the tensors from `Algorithm.inputs`, and the keys of the current stack's.
        self._inputs: dict[str, Tensor] = {}
        self._input_keys: tuple[str, ...] = ()
        self._probed_input_keys: set[tuple[str, ...]] = set()
        self._mode, self._sums_gradients = StepMode.UPDATE, False

    def reset(self, x: Tensor, lr: float, inputs: Tensors, count: int, mode: StepMode) -> None:
        """Start `count` clients at the global model `x`, shaped `(parameters,)`."""
        self._mode, self._input_keys = mode, tuple(inputs)
        self._sums_gradients = mode is not StepMode.UPDATE or self._algorithm.needs_gradient
        if self._sums_gradients and not self.gradients.numel():
            self.gradients = torch.empty_like(self.y)
        self.y[:count] = x
        self._lr.fill_(lr)
        for total in (self.loss, self.gradients, self._momentum_buffer):
            total[:count].zero_()
        for key, value in inputs.items():
            if key not in self._inputs:
                shape = (len(self.y), *value.shape[1:]) if value.ndim > 1 else value.shape
                self._inputs[key] = value.new_empty(shape)
            _first_clients(self._inputs[key], count).copy_(value)
        calls_direction = count and mode is StepMode.UPDATE
        unprobed = calls_direction and self._input_keys not in self._probed_input_keys
        if self._graphs and not self.why_graphs_disabled and unprobed:
            # A user's algorithm may branch on a tensor's value, which no graph can replay.
            self._probed_input_keys.add(self._input_keys)
            d, y = torch.ones_like(self.y[:count]), self.y[:count]
            if op := obstacle_to_capture(lambda: self._algorithm.direction(d, y, inputs), y.device):
                self._graphs.disable(
                    f"{op} in the algorithm's `direction` synchronizes with the CPU"
                )

    @property
    def why_graphs_disabled(self) -> str | None:
        """Why this trainer has disabled its CUDA graphs. None if it has not, or never had any."""
        return self._graphs.why_disabled if self._graphs else None

    def run_local_steps(self, plan: RoundPlan, watchdog: Watchdog) -> None:
        """Take a step on each batch of `plan`, whose row indices are `(steps, clients, batch)`."""
        # A rank with disabled graphs keeps their batch shapes, so that its results stay bitwise
        # identical to those of a rank that replays them.
        if self.engine.stacked or self._graphs:
            self._run_masked_steps(plan, watchdog)
        else:
            self._run_single_client(plan, watchdog)

    def _run_single_client(self, plan: RoundPlan, watchdog: Watchdog) -> None:
        """Train one client with few torch calls, since at each one threads queue for the GIL."""
        for num_rows, data, target in self._batches.single_client_batches(plan):
            if not watchdog.heartbeat():
                return
            g, loss = self.engine.gradient(self.y, data, target, None)
            self.loss.add_(loss, alpha=num_rows)
            self._use_gradient(self.y, g, num_rows, self._lr)

    def _run_masked_steps(self, plan: RoundPlan, watchdog: Watchdog) -> None:
        """Train on padded batches, in which a row index of -1 marks the padding."""
        gather = self._batches.gather
        # Row indices and their augmentation bits, shaped (steps, 2, clients, batch).
        indices = to_device(np.stack([plan.rows, plan.draws], 1), self.y.device)
        bucketed = self._graphs is not None and self.engine.stacked
        for t, shape in enumerate(self._batches.step_shapes(plan, bucketed)):
            if not watchdog.heartbeat():
                return
            active = slice(shape.num_clients) if self.engine.stacked else 0, slice(shape.batch_size)
            inputs = [indices[t, :, *active]]
            if gather.resident:
                step = partial(self._gather_and_step, shape)
            else:
                batch = gather(plan.rows[t, *active], plan.draws[t, *active], shape.lengths)
                leaves, structure = tree_flatten(batch)
                step = partial(self._step_on_batch, shape, structure)
                inputs += leaves
            if self._graphs is None:
                step(*inputs)
            else:
                key = shape, self._mode, self._input_keys
                self._graphs.run(key, step, inputs, partial(self._step_state, shape.num_clients))

    def _step_state(self, count: int) -> StepState:
        """Return everything that a step of the first `count` clients may change."""
        own = [t[:count] for t in (self.y, self.loss, self.gradients, self._momentum_buffer)]
        inputs = [_first_clients(self._inputs[key], count) for key in self._input_keys]
        model, settings = self.engine.model, self._settings
        tolerance = 0 if settings.deterministic else _REPLAY_TOLERANCES[settings.precision]
        return StepState([*own, *inputs, *model.buffers()], model, tolerance)

    def _gather_and_step(self, shape: StepShape, indices: Tensor) -> None:
        rows, draws = indices
        self._step(shape.num_clients, rows, *self._batches.gather(rows, draws, shape.lengths))

    def _step_on_batch(
        self, shape: StepShape, structure: Any, indices: Tensor, *leaves: Tensor
    ) -> None:
        self._step(shape.num_clients, indices[0], *tree_unflatten(leaves, structure))

    def _step(self, count: int, rows: Tensor, data: Any, target: Tensor) -> None:
        """Take one step on the batch `data`, `target`.

        `rows` holds its row indices: `(count, batch)`, or `(batch,)` for the sequential engine.
        """
        y, mask = self.y[:count], rows >= 0
        g, losses = self.engine.gradient(y, data, target, mask)
        num_rows = mask.sum(-1, dtype=y.dtype).view(count, 1)
        self.loss[:count].addcmul_(losses, num_rows[:, 0])
        self._use_gradient(y, g, num_rows, self._lr * num_rows.clamp(max=1))

    def _use_gradient(self, y: Tensor, g: Tensor, num_rows: Tensor | int, lr: Tensor) -> None:
        if self._sums_gradients:  # g is zero for a client that has no batches left
            by_rows = self._mode is StepMode.SUM_OVER_ROWS
            self.gradients[: len(y)].add_(g * num_rows if by_rows else g)
        if self._mode is StepMode.UPDATE:
            self._sgd_update(y, g, lr)

    def _sgd_update(self, y: Tensor, g: Tensor, lr: Tensor) -> None:
        """Update `y` in place, with weight decay, the algorithm's direction, clipping and momentum.

        `y` and `g` are shaped `(clients, parameters)`. `lr` is a scalar or `(clients, 1)`, and is
        zero for a client that has no batches left.
        """
        settings = self._settings
        if settings.weight_decay:
            g.add_(y, alpha=settings.weight_decay)
        inputs = {key: _first_clients(self._inputs[key], len(y)) for key in self._input_keys}
        d, correction, z = self._algorithm.direction(g, y, inputs)
        corrected = d if correction is None else d + correction
        factor = clip_factor(settings, corrected, z) if settings.clip else None
        clipped_lr = lr if factor is None else lr * factor
        if not settings.momentum:
            y.addcmul_(corrected, clipped_lr, value=-1)
            return
        buffer = self._momentum_buffer[: len(y)]
        torch.add(d if factor is None else d * factor, buffer, alpha=settings.momentum, out=buffer)
        y.addcmul_(buffer, lr, value=-1)
        if correction is not None:
            y.addcmul_(correction, clipped_lr, value=-1)


def _first_clients(tensor: Tensor, count: int) -> Tensor:
    """Return the first `count` rows of a per-client tensor, or all of a shared one."""
    return tensor[:count] if tensor.ndim > 1 else tensor
