"""One local step of a stack of clients, as the step hooks see it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fedpipe.errors import FedpipeError
from fedpipe.training.api.clients import Outputs, Step
from fedpipe.training.executor.chain import Chain
from fedpipe.training.executor.engines.base import Engine
from fedpipe.training.executor.layout import ModelLayout


class StepTools(NamedTuple):
    """What all the steps of one trainer share."""

    engine: Engine
    layout: ModelLayout
    chain: Chain
    evaluating_engine: Callable[[], Engine]  # a second one, as a pass of the first is under way


class Given(dict[str, Tensor]):
    """`Stack.given`, for the clients of one step. An assignment writes into the tensor."""

    def __setitem__(self, name: str, value: Tensor) -> None:
        if name not in self:
            raise FedpipeError(f"`step.given` has no {name!r}. Put it into `stack.given` first.")
        if value is not self[name]:
            self[name].copy_(value.detach())


@dataclass(eq=False)
class LiveStep(Step):
    y: Tensor
    data: Any
    target: Tensor
    mask: Tensor
    given: Given
    _tools: StepTools
    _only: tuple[str, ...] | None  # the parameters that train, if not all
    scores: Tensor = field(init=False)
    features: Mapping[str, Tensor] = field(init=False)

    @property
    def parameters(self) -> dict[str, Tensor]:
        return self._tools.layout.by_name(self.y)

    def mean(self, values: Tensor) -> Tensor:
        return self._tools.engine.objective.mean(values, self.target, self.mask)

    @torch.no_grad()
    def outputs(self, y: Tensor, buffers: Tensor | None = None) -> Outputs:
        own, other = self._tools.engine, self._tools.evaluating_engine()
        y = y.expand(len(self.y), -1)
        if y.shape[1] < self.y.shape[1]:
            y = torch.cat([y, self.y[:, y.shape[1] :]], 1)
        other.adopt_buffers(own if buffers is None else buffers)
        return other.forward(y, self.data)[0]

    def gradient_at(self, y: Tensor) -> Tensor:
        with self._tools.engine.preserving_buffers():
            return self._differentiate(y, keep=True)[0]

    def compute(self) -> tuple[Tensor, Tensor]:
        """Run the hooks. Return the gradients, and the losses as they were before `on_loss`."""
        chain = self._tools.chain
        for on_batch in chain.on_batch:
            on_batch(self)
        g, losses = self._differentiate(self.y)
        for on_gradient in chain.on_gradient:
            g = on_gradient(self, g)
        return g, losses

    def _differentiate(self, y: Tensor, keep: bool = False) -> tuple[Tensor, Tensor]:
        engine, chain, local_models = self._tools.engine, self._tools.chain, self.y
        (self.scores, self.features), leaves = engine.forward(y, self.data)
        self.y = y.detach().requires_grad_(bool(chain.on_scores or chain.on_loss))
        scores = self.scores
        for on_scores in chain.on_scores:
            scores = on_scores(self, scores)
        total = losses = engine.losses(scores, self.target, self.mask)
        for on_loss in chain.on_loss:
            total = on_loss(self, total)
        g = engine.backward(total.sum(), leaves, self.y, self._only, keep)
        self.y = local_models
        return g, losses.detach()
