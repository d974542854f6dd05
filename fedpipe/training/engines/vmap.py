"""The engine for many clients in one forward and backward pass, through `torch.vmap`."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from fedpipe.training.engines.base import Engine
from fedpipe.training.models.recurrent import RecurrentEncoder
from fedpipe.training.objective import Objective
from fedpipe.training.parameters import split_like


class VmapEngine(Engine):
    """`--engine stacked`. The model's forward pass is mapped over the leading client axis."""

    stacked = True

    def __init__(self, model: nn.Module, objective: Objective, precision: str) -> None:
        super().__init__(model, objective, precision)
        for layer in self.model.modules():
            if isinstance(layer, RecurrentEncoder):
                layer.unrolled = True
        self._like = list(self.parameters.values())
        # Each attribute that holds a parameter is listed once. `functional_call`'s own weight
        # tying breaks a module that is used twice.
        index_by_id = {id(p): index for index, p in enumerate(self._like)}
        self._index_by_name = {
            name: index_by_id[id(p)]
            for prefix, layer in self.model.named_modules()
            for name, p in layer.named_parameters(prefix, recurse=False, remove_duplicate=False)
            if p.requires_grad
        }

    def gradient(
        self, y: Tensor, data: Any, target: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        assert mask is not None
        leaves = [piece.requires_grad_() for piece in split_like(y.detach(), self._like)]
        scores = self.scores(torch.vmap(self._forward), leaves, data)
        losses = self.objective.client_losses(scores, target, mask)
        # No client's loss depends on another's weights, so one backward pass serves all.
        gradients = torch.autograd.grad(losses.sum(), leaves, materialize_grads=True)
        g = torch.empty_like(y)
        with torch.no_grad():
            torch._foreach_copy_(split_like(g, self._like), gradients)
        return g, losses.detach()

    def _forward(self, leaves: list[Tensor], data: Any) -> Tensor:
        weights = {name: leaves[index] for name, index in self._index_by_name.items()}
        return functional_call(self.model, weights, (data,), tie_weights=False)
