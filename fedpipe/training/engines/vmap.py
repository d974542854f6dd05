"""Many clients in one pass, through `vmap`."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from fedpipe.training.engines.base import Engine
from fedpipe.training.models.recurrent import Recurrent
from fedpipe.training.objective import Objective
from fedpipe.training.parameters import pieces


class Stacked(Engine):
    stacks = True

    def __init__(self, model: nn.Module, objective: Objective, precision: str) -> None:
        super().__init__(model, objective, precision)
        for part in self.model.modules():
            if isinstance(part, Recurrent):
                part.unrolled = True
        self._like = list(self.parameters.values())
        # Each place that holds a parameter, once. torch's own tying breaks a module used twice.
        numbers = {id(one): number for number, one in enumerate(self._like)}
        self._places = {
            name: numbers[id(one)]
            for prefix, part in self.model.named_modules()
            for name, one in part.named_parameters(prefix, recurse=False, remove_duplicate=False)
            if one.requires_grad
        }

    def gradient(
        self, y: Tensor, x: Any, target: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        assert mask is not None
        leaves = [piece.requires_grad_() for piece in pieces(y.detach(), self._like)]
        scores = self.scores(torch.vmap(self._forward), leaves, x)
        losses = self.objective.means(scores, target, mask)
        # No client's loss depends on another's weights, so one backward pass serves all.
        gradients = torch.autograd.grad(losses.sum(), leaves, materialize_grads=True)
        g = torch.empty_like(y)
        with torch.no_grad():
            torch._foreach_copy_(pieces(g, self._like), gradients)
        return g, losses.detach()

    def _forward(self, leaves: list[Tensor], x: Any) -> Tensor:
        weights = {name: leaves[number] for name, number in self._places.items()}
        return functional_call(self.model, weights, (x,), tie_weights=False)
