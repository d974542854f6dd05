"""The local steps of one stack of clients.

Every tensor that a step reads or writes stays at one address, so a CUDA graph can replay the step.
"""

from collections.abc import Callable, Hashable, Iterable
from enum import Enum, auto
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from fedpipe.data.device import to_device
from fedpipe.data.sampling.round_plan import RoundPlan
from fedpipe.errors import FedpipeError
from fedpipe.training.api.algorithm import Tensors
from fedpipe.training.api.round import Model
from fedpipe.training.executor.batches import ClientBatches, StepShape
from fedpipe.training.executor.chain import Chain
from fedpipe.training.executor.client.local_update import LocalUpdate
from fedpipe.training.executor.client.own_module import OwnModule
from fedpipe.training.executor.client.step import Given, LiveStep, StepTools
from fedpipe.training.executor.client.trials import padding_effect, short_batches, undone
from fedpipe.training.executor.engines.base import Engine, map_batch
from fedpipe.training.executor.engines.cuda_graphs.compare import StepState
from fedpipe.training.executor.engines.cuda_graphs.obstacles import obstacle_to_capture
from fedpipe.training.executor.engines.cuda_graphs.replay import StepGraphs
from fedpipe.training.executor.engines.rows import ClippedSums
from fedpipe.training.executor.engines.select import EngineChoice
from fedpipe.training.executor.layout import ModelLayout
from fedpipe.training.models.parameters import load_vector
from fedpipe.training.settings.flags import Settings

# How far a graph's replay may differ from the eager step. Both launch the same kernels, so only the
# order of atomic sums may differ, which can change the rounding of the less precise types.
_REPLAY_TOLERANCES = {"fp32": 1e-3, "tf32": 1e-2, "bf16": 3e-2}


class StepMode(Enum):
    """What a local step does with its gradient."""

    UPDATE = auto()  # update the local models
    SUM_OVER_BATCHES = auto()  # stay at x, and sum gradients with equal weight for each batch
    SUM_OVER_ROWS = auto()  # stay at x, and sum gradients with equal weight for each row


class Phase(NamedTuple):
    """How a series of local steps runs. Each phase has CUDA graphs of its own."""

    mode: StepMode
    sums_gradients: bool
    only: tuple[str, ...] | None = None  # the parameters that train, if not all
    hooks: bool = True  # whether the step hooks and the algorithm's `direction` apply


class LocalTrainer:
    """Buffers for training up to `stack_size` clients at once, and the steps that update them.

    Put n clients' models into `y[:n]`, and call `run_local_steps`. Then `[:n]` of these tensors
    holds the results:

    - `y`, `(stack_size, parameters)`: the local models
    - `loss`, `(stack_size,)`: each client's loss, summed over the rows of its batches
    - `gradients`, like `y`: the summed gradients. It has no columns until it is needed
    """

    def __init__(
        self,
        build_engine: Callable[[], Engine],
        build_own_module: Callable[[], OwnModule],
        choice: EngineChoice,
        chain: Chain,
        layout: ModelLayout,
        batches: ClientBatches,
        graphs: StepGraphs | None,
    ) -> None:
        self.engine, self.chain, self.batches = build_engine(), chain, batches
        self.own_module, self.layout = cache(build_own_module), layout  # for `client.model`
        self.model_is_random, self._graphs = choice.random, graphs
        self.clipped_sums = cache(partial(ClippedSums, self.engine, choice.rows_at_once))
        self._tools = StepTools(self.engine, layout, chain, cache(lambda: build_engine().eval()))
        self._settings: Settings = chain.settings
        leaves = list(self.engine.parameters.values())
        self.y = leaves[0].new_empty(choice.stack_size, sum(map(torch.numel, leaves)))
        self.loss = self.y.new_empty(len(self.y))
        self.gradients = self.y.new_empty(len(self.y), 0)
        self._update = LocalUpdate(chain, layout, self.y)
        self._lr = self.y.new_empty(())
        # Copies of the tensors of `Stack.given`, by name and row shape, and the current stack's.
        self._copies: dict[Hashable, Tensor] = {}
        self._given: dict[str, Tensor] = {}
        self._phase = Phase(StepMode.UPDATE, False)
        self._variant: Hashable = None  # all but the shape that tells one graph from another
        self._probed: set[Hashable] = set()
        self._has_users_hooks = bool(chain.users_step_hooks)
        self._unchecked_padding = choice.stacked and self._has_users_hooks and chain.has_step_hooks
        self._guards_finished_clients = False
        self._held_buffers: tuple[Tensor | None, int] = None, 0
        self.of_submodels: list[LocalTrainer] = []  # which then take the steps in its place

    @property
    def why_graphs_disabled(self) -> str | None:
        """Why this trainer has disabled its CUDA graphs. None if it has not, or never had any."""
        all_graphs = filter(None, (one._graphs for one in (self, *self.of_submodels)))
        return next(filter(None, (graphs.why_disabled for graphs in all_graphs)), None)

    def run_local_steps(
        self,
        plan: RoundPlan,
        phase: Phase,
        lr: float,
        given: Tensors,
        heartbeat: Callable[[], bool],
        gradients: Iterable[Tensor] | None = None,
    ) -> dict[str, Tensor]:
        """Take a step on each batch of `plan`, whose row indices are `(steps, clients, batch)`.

        Return the clients' tensors of `given` that the hooks may have changed. `gradients`, of one
        client, take the place of the batches.
        """
        self._reset(len(plan.steps), phase, lr, given if phase.hooks else {})
        if gradients is not None:
            for g in gradients:
                self._use_gradient(self.y, g, 1, self._lr)
        # A rank with disabled graphs keeps their batch shapes, so that its results stay bitwise
        # identical to those of a rank that replays them.
        elif not (self.engine.stacked or self._graphs):
            # A user's hook may read `step.data`, and expects one batch there.
            whole = self._has_users_hooks and self.chain.has_step_hooks
            self._run_steps(self.y, self.batches.single_client_batches(plan, whole), heartbeat)
        elif not self._graphs and (even := self.batches.unpadded(plan)):
            self._run_steps(self.y[: len(plan.steps)], self.batches.equal_batches(even), heartbeat)
        else:
            self._run_masked_steps(plan, heartbeat)
        return {name: t.clone() for name, t in self._writable_given(len(plan.steps)).items()}

    def hold_buffers(self, buffers: Tensor) -> None:
        """Give a stacked model the server's buffers, which seldom are others than last time."""
        if self._held_buffers[0] is not buffers or self._held_buffers[1] != buffers._version:
            load_vector(list(self.engine.model.buffers()), buffers)
            self._held_buffers = buffers, buffers._version

    def evaluate(self, model: Model) -> Engine:
        """Put `model` into the engine, in evaluation mode until `engine.train()`."""
        # In this order, as a layer may derive something from its weights when its mode changes.
        self.layout.load(self.engine.model, model)
        self._held_buffers = None, 0
        return self.engine.eval()

    def through_on_batch(self, y: Tensor, given: Tensors, data: Any, target: Tensor) -> Any:
        """Return one client's batch, which has no client axis, as the `on_batch` hooks leave it."""
        rows = target.shape[self.engine.objective.ROW_AXIS]
        batch = map_batch(lambda tensor: tensor[None], data), target[None]
        mask = target.new_ones(1, rows, dtype=torch.bool)
        step = LiveStep(y, *batch, mask, Given(given), self._tools, None)
        for on_batch in self.chain.on_batch:
            on_batch(step)
        return map_batch(lambda tensor: tensor[0], step.data), step.target[0]

    def _reset(self, count: int, phase: Phase, lr: float, given: Tensors) -> None:
        if phase.sums_gradients:
            if not self.gradients.numel():
                self.gradients = torch.empty_like(self.y)
            self.gradients[:count].zero_()
        self.loss[:count].zero_()
        self._lr.fill_(lr)
        self._update.reset(count, phase.only, phase.hooks)
        self._given, keys = {}, []
        for name, value in given.items():
            if value.ndim > 1 and len(value) not in (1, count):
                raise FedpipeError(
                    f"`given[{name!r}]` is shaped {tuple(value.shape)}, and with two axes it needs "
                    f"a row for each of {count} clients. To share a matrix, give `matrix[None]`."
                )
            shape = (len(self.y), *value.shape[1:]) if value.ndim > 1 else value.shape
            keys.append(key := (name, tuple(shape), value.dtype))
            if key not in self._copies:
                self._copies[key] = value.new_empty(shape, device=self.y.device)
            self._given[name] = self._copies[key]
            _first_clients(self._given[name], count).copy_(value.detach())
        self._phase, self._variant = phase, (phase, *keys)

    def _run_steps(
        self, y: Tensor, batches: Iterable[tuple[int, Any, Any]], heartbeat: Callable[[], bool]
    ) -> None:
        """Train on batches without padding, in few torch calls, as each may wait for the GIL."""
        losses = self.loss[: y.shape[0]]
        for num_rows, data, target in batches:
            if not heartbeat():
                return
            g, loss = self._gradient(y, data, target, None)
            losses.add_(loss, alpha=num_rows)
            self._use_gradient(y, g, num_rows, self._lr)

    def _run_masked_steps(self, plan: RoundPlan, heartbeat: Callable[[], bool]) -> None:
        """Train on padded batches, in which a row index of -1 marks the padding."""
        gather = self.batches.gather
        # Row indices and their augmentation bits, shaped (steps, 2, clients, batch).
        indices = to_device(np.stack([plan.rows, plan.draws], 1), self.y.device)
        bucketed = self._graphs is not None and self.engine.stacked
        for t, shape in enumerate(self.batches.step_shapes(plan, bucketed)):
            if not heartbeat():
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
            if self._has_users_hooks and self.engine.stacked:
                rows = plan.rows[t, *active]
                self._guards_finished_clients = bucketed or bool((rows[:, 0] < 0).any())
                if self._unchecked_padding and self._phase.hooks and len(short_batches(rows)):
                    self._check_padding(rows, plan.draws[t, *active], shape)
            if self._graphs is None:
                step(*inputs)
                continue
            state = partial(self._step_state, shape.num_clients)
            if self._variant not in self._probed and not self._graphs.why_disabled:
                self._probed.add(self._variant)
                self._probe(self._graphs, partial(step, *inputs), state())
            self._graphs.run((shape, self._variant), step, inputs, state)

    def _check_padding(self, rows: np.ndarray, draws: np.ndarray, shape: StepShape) -> None:
        """On the first short batch, make sure that a user's hooks ignore what pads it."""
        self._unchecked_padding, mask = False, to_device(rows >= 0, self.y.device)

        def gradient(y: Tensor, padded: np.ndarray) -> Tensor:
            return self._gradient(y, *self.batches.gather(padded, draws, shape.lengths), mask)[0]

        effect = padding_effect(gradient, self.y[: len(rows)], rows, self._step_state(len(rows)))
        if effect > _REPLAY_TOLERANCES[self._settings.precision]:
            raise FedpipeError(
                f"the padding of a short batch enters {' or '.join(self.chain.users_step_hooks)}. "
                "Average over rows with `step.mean`, or use --engine sequential."
            )

    def _probe(self, graphs: StepGraphs, step: Callable[[], None], state: StepState) -> None:
        """Try a step without keeping it, as a user's hook may branch on a tensor's value."""
        if not (hooks := self.chain.users_step_hooks):
            return
        with undone(state):
            op = obstacle_to_capture(step, self.y.device)
        if op:
            graphs.disable(f"{op} in {' or '.join(hooks)} synchronizes with the CPU")

    def _step_state(self, count: int) -> StepState:
        """Return everything that a step of the first `count` clients may change."""
        own = [self.y[:count], self.loss[:count], *self._update.state(count)]
        own += [self.gradients[:count]] if self._phase.sums_gradients else []
        model, settings = self.engine.model, self._settings
        tolerance = 0 if settings.deterministic else _REPLAY_TOLERANCES[settings.precision]
        tensors = [*own, *self._given_to(count).values(), *model.buffers()]
        return StepState(tensors, model, tolerance)

    def _gather_and_step(self, shape: StepShape, indices: Tensor) -> None:
        rows, draws = indices
        self._step(shape.num_clients, rows, *self.batches.gather(rows, draws, shape.lengths))

    def _step_on_batch(
        self, shape: StepShape, structure: Any, indices: Tensor, *leaves: Tensor
    ) -> None:
        self._step(shape.num_clients, indices[0], *tree_unflatten(leaves, structure))

    def _step(self, count: int, rows: Tensor, data: Any, target: Tensor) -> None:
        """Take one step on the batch `data`, `target`.

        `rows` holds its row indices: `(count, batch)`, or `(batch,)` for the sequential engine.
        """
        y, mask = self.y[:count], rows >= 0
        guarded = (
            [y, *self._writable_given(count).values()] if self._guards_finished_clients else []
        )
        copies = [tensor.clone() for tensor in guarded]
        g, losses = self._gradient(y, data, target, mask)
        num_rows = mask.sum(-1, dtype=y.dtype).view(count, 1)
        self.loss[:count].addcmul_(losses, num_rows[:, 0])
        # A hook may turn the zero gradient of a client with no batches left into NaN.
        g = g.where(num_rows > 0, 0) if guarded else g
        self._use_gradient(y, g, num_rows, self._lr * num_rows.clamp(max=1))
        for tensor, copy in zip(guarded, copies, strict=True):
            torch.where(num_rows.view(-1, *[1] * (tensor.ndim - 1)) > 0, tensor, copy, out=tensor)

    def _gradient(
        self, y: Tensor, data: Any, target: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return what `Engine.gradient` does, through the step hooks if there are any."""
        phase, tools = self._phase, self._tools
        if not (phase.hooks and self.chain.has_step_hooks):
            return self.engine.gradient(y, data, target, mask, phase.only)
        if not self.engine.stacked:
            data, target, mask = map_batch(lambda tensor: tensor[None], data), target[None], None
        if mask is None:
            num_rows = target.shape[1 + self.engine.objective.ROW_AXIS]
            mask = target.new_ones(len(y), num_rows, dtype=torch.bool)
        # Detached, so that a hook which adds a loss to one leaves no history on the trainer's copy.
        given = Given({name: tensor.detach() for name, tensor in self._given_to(len(y)).items()})
        return LiveStep(y, data, target, mask, given, tools, phase.only).compute()

    def _use_gradient(self, y: Tensor, g: Tensor, num_rows: Tensor | int, lr: Tensor) -> None:
        phase = self._phase
        if phase.sums_gradients:  # g is zero for a client that has no batches left
            by_rows = phase.mode is StepMode.SUM_OVER_ROWS
            self.gradients[: len(y)].add_(g * num_rows if by_rows else g)
        if phase.mode is StepMode.UPDATE:
            self._update(y, g, lr, self._given_to(len(y)))

    def _writable_given(self, count: int) -> dict[str, Tensor]:
        """Return the clients' own tensors of `given`, if a user's hook may write to them."""
        given = self._given_to(count) if self._has_users_hooks and self.chain.has_step_hooks else {}
        return {name: tensor for name, tensor in given.items() if tensor.ndim > 1}

    def _given_to(self, count: int) -> dict[str, Tensor]:
        return {name: _first_clients(tensor, count) for name, tensor in self._given.items()}


def _first_clients(tensor: Tensor, count: int) -> Tensor:
    """Return the first `count` rows of a per-client tensor, or all of a shared one."""
    return tensor[:count] if tensor.ndim > 1 else tensor
