"""One client of a stack as a module, batches and an optimizer, for a user's own PyTorch loop."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from fedpipe.errors import FedpipeError
from fedpipe.training.api.algorithm import clip_factor
from fedpipe.training.api.clients import Batch, Client
from fedpipe.training.executor.batches import TRAINING
from fedpipe.training.executor.client.stack import LiveStack
from fedpipe.training.executor.client.state import ClientStore
from fedpipe.training.executor.journal import as_clients, current_stack
from fedpipe.training.executor.saved_state import decode, encode_checked
from fedpipe.training.models.parameters import read_buffers
from fedpipe.training.settings.flags import Settings


class _Interrupted(BaseException):
    """Leaves a loop after a signal, whatever the loop catches, and however it takes its batches."""


class _LossSum:
    total: Tensor | float = 0.0
    rows = 0

    def add(self, loss: Tensor, rows: int) -> None:
        self.rows += rows
        self.total += rows * (loss.item() if loss.is_cpu else loss.detach())


class LiveClient(Client):
    """Nothing is loaded until the loop uses it."""

    def __init__(
        self, stack: LiveStack, index: int, store: ClientStore, purpose: str = TRAINING
    ) -> None:
        self._stack, self._index, self._store, self._purpose = stack, index, store, purpose
        self._trainer, self._round = stack.trainer, stack.round
        self._ids = stack.clients[index : index + 1]
        self.id = stack.clients.item(index)
        self._passes = self.steps = 0
        self.has_optimizer = self._awaits_loss = self._has_evaluated = False
        # For `train_loss`: the first loss of each of `batches` or, failing that, all that train.
        self._of_batches, self._of_others = _LossSum(), _LossSum()

    @property
    def has_model(self) -> bool:
        return "model" in vars(self)

    @property
    def needs_model(self) -> bool:
        return self.has_model or self._has_evaluated

    @property
    def has_loss(self) -> bool:
        return bool(self._of_batches.rows or self._of_others.rows)

    @cached_property
    def num_rows(self) -> int:  # type: ignore[override]
        return self._round.population.sizes(self._ids).item()

    @cached_property
    def model(self) -> nn.Module:  # type: ignore[override]
        # Batch norm changes its statistics without a new version, but is never stacked.
        shared = self._stack.unchanged_buffers if self._trainer.engine.stacked else None
        return self._trainer.own_module().load(self._stack.model(self._index), shared)

    @cached_property
    def state(self) -> dict[str, Any]:  # type: ignore[override]
        encoded = self._store.dicts.get(self.id)
        return {} if encoded is None else decode(encoded, self._round.x.device)

    @property
    def label_counts(self) -> Tensor:
        with as_clients(self._stack.clients):  # which are all counted at once
            return self._stack.label_counts[self._index]

    def batches(self, epochs: int | None = None) -> Iterator[Batch]:
        purpose = f"{self._purpose}, pass {self._passes}" if self._passes else self._purpose
        self._passes += 1
        return self._counted(self._stack.batches_of(self._index, purpose, epochs))

    def pooled_batches(self) -> Iterator[Batch]:
        round, batches = self._round, self._trainer.batches
        if self._trainer.chain.algorithm.is_federated:
            raise FedpipeError("`pooled_batches` is for a method with `is_federated = False`.")
        self._stack.seed_model("model's draws on pooled rows", round.number, round.repeat)
        plan = batches.plan_pooled(round.population.rows.values, round.cohort, round.number)
        return self._counted(batches.single_client_batches(plan, whole=True))

    def rows(self) -> Iterator[Batch]:
        return map(self._through_hooks, self._trainer.batches.all_rows(self._ids))

    def loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        objective = self._round.run.objective
        loss = objective.batch_loss(scores, targets)
        if self._awaits_loss:
            self._awaits_loss = False
            self._of_batches.add(loss, targets.shape[objective.ROW_AXIS])
        elif loss.requires_grad and not self._of_batches.rows:
            self._of_others.add(loss, targets.shape[objective.ROW_AXIS])
        return loss

    def loss_on_rows(self, x: Tensor | None = None) -> Tensor:
        self._has_evaluated |= x is None
        return self._stack.loss_on_rows(self._index, x)

    def optimizer(self, parameters: Iterable[Any] | None = None) -> Optimizer:
        self.has_optimizer, chain = True, self._trainer.chain
        if parameters is None:
            parameters = [p for p in self.model.parameters() if p.requires_grad]
        settings, slot = chain.settings, chain.local_optimizer
        # As in the built-in steps, the decay is part of what is clipped.
        clipped_decay = 0 if slot.decays_weights or not settings.clip else settings.weight_decay
        optimizer = slot.for_torch(
            parameters, self._round.lr, settings.weight_decay - clipped_decay
        )
        if settings.clip:
            optimizer.register_step_pre_hook(partial(_before_step, settings, clipped_decay))
        return optimizer

    def run(self, function: Callable[[Client], Any], keeps_model: bool) -> Any:
        """Return `function(self)`, and store what the client ends with. None after a signal."""
        result, stack, index = None, self._stack, self._index
        with suppress(_Interrupted), as_clients(self._ids, model=partial(stack.model, index)):
            result = function(self)
        if self.has_model:
            self._trainer.own_module().refuse_thawed()
        if keeps_model and self.has_model:
            self._store_model()
        losses = self._of_batches if self._of_batches.rows else self._of_others
        if losses.rows:
            stack.loss[index].add_(losses.total)
        stack.steps[index] += self.steps
        stack.num_rows[index] += losses.rows
        if "state" in vars(self) and (effects := current_stack.get()):
            encoded = encode_checked(self.state, "this `client.state`") if self.state else None
            effects.deferred.append(partial(self._store.set_dict, self.id, encoded))
        return result

    def _store_model(self) -> None:
        stack, index = self._stack, self._index
        may_have_new_buffers = self._trainer.own_module().store(self.model, stack.y[index])
        if may_have_new_buffers and len(self._round.model.buffers):
            buffers = read_buffers(self.model)
            if self._trainer.engine.stacked and not torch.equal(
                buffers, stack.model(index).buffers
            ):
                raise FedpipeError("the loop changed a buffer, which needs `engine: sequential`.")
            stack.buffers[index] = buffers

    def _counted(self, batches: Iterable[tuple[int, Any, Tensor]]) -> Iterator[Batch]:
        for _, data, target in batches:
            if not self._stack.heartbeat():
                raise _Interrupted
            self.steps, self._awaits_loss = self.steps + 1, True
            yield self._through_hooks((data, target))
        self._awaits_loss = False

    def _through_hooks(self, batch: Batch) -> Batch:
        if not self._trainer.chain.on_batch:
            return batch
        own = slice(self._index, self._index + 1)
        given = {k: t[own] if t.ndim > 1 < len(t) else t for k, t in self._stack.given.items()}
        return self._trainer.through_on_batch(self._stack.y[own], given, *batch)


def _before_step(
    settings: Settings, decay: float, optimizer: Optimizer, args: Any, kwargs: Any
) -> Any:
    """Clip the gradients. A closure is called first, as it computes them."""
    closure = next(iter(args[1:]), None) or kwargs.get("closure")
    loss = closure and torch.enable_grad()(closure)()
    _clip(settings, decay, optimizer)
    return closure and ((optimizer, lambda: loss), {})


@torch.no_grad()
def _clip(settings: Settings, decay: float, optimizer: Optimizer) -> None:
    pairs = [(p, p.grad) for g in optimizer.param_groups for p in g["params"] if p.grad is not None]
    for parameter, gradient in pairs if decay else ():
        gradient.add_(parameter, alpha=decay)
    if gradients := [gradient for _, gradient in pairs]:
        lengths = torch.stack([gradient.norm() for gradient in gradients])
        torch._foreach_mul_(gradients, clip_factor(settings, lengths)[0])
