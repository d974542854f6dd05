"""The engine for many clients in one forward and backward pass, through `torch.vmap`."""

import inspect
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import embedding
from torch.overrides import TorchFunctionMode

from fedpipe.training.engines.base import DEFAULT_WIRING, Engine, Names, Outputs, Wiring
from fedpipe.training.models.pretrained.text import TextModel
from fedpipe.training.models.recurrent import RecurrentEncoder
from fedpipe.training.objective import Objective
from fedpipe.training.parameters import split_like

_EMBEDDING = inspect.signature(embedding)


class VmapEngine(Engine):
    """`--engine stacked`. The model's forward pass is mapped over the leading client axis."""

    stacked = True

    def __init__(
        self,
        model: nn.Module,
        objective: Objective,
        precision: str,
        wiring: Wiring = DEFAULT_WIRING,
    ) -> None:
        super().__init__(model, objective, precision, wiring)
        self._watches_lookups, self._has_features = True, bool(wiring.feature_layers)
        for layer in self.model.modules():
            if isinstance(layer, RecurrentEncoder | TextModel):
                layer.prepare_for_vmap()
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
        self, y: Tensor, data: Any, target: Tensor, mask: Tensor | None, only: Names = None
    ) -> tuple[Tensor, Tensor]:
        assert mask is not None
        outputs, leaves = self.forward(y, data)
        losses = self.losses(outputs.scores, target, mask)
        # No client's loss depends on another's weights, so one backward pass serves all.
        return self.backward(losses.sum(), leaves, y, only), losses.detach()

    def forward(self, y: Tensor, data: Any) -> tuple[Outputs, list[Tensor]]:
        leaves = [piece.requires_grad_() for piece in split_like(y.detach(), self._like)]
        # The mode slows every operation, so it stays on only if the first pass needed it. In
        # evaluation it also keeps attention off torch's fused path, which vmap cannot run.
        watching = self._watches_lookups or not self.model.training
        with _EmbeddingOptions() if watching else nullcontext() as mode:
            result = self.scores(torch.vmap(self._forward), leaves, data)
        self._watches_lookups = mode is not None and mode.was_needed
        return Outputs(*result) if self._has_features else Outputs(result, {}), leaves

    def losses(self, scores: Tensor, target: Tensor, mask: Tensor) -> Tensor:
        return self.objective.client_losses(scores, target, mask)

    def _forward(self, leaves: list[Tensor], data: Any) -> Any:
        weights = {name: leaves[index] for name, index in self._index_by_name.items()}
        scores = functional_call(self.model, weights, (data,), tie_weights=False)
        # vmap handles a lone tensor much faster than a structure.
        return (scores, self._take_features()) if self._has_features else scores


class _EmbeddingOptions(TorchFunctionMode):
    """Makes an embedding's options hold for every client, or refuses them.

    vmap joins the clients' tables into one, in which `padding_idx` is a row of the first client's.
    """

    was_needed = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not embedding:
            return func(*args, **kwargs or {})
        given = _EMBEDDING.bind(*args, **kwargs or {}).arguments
        for option in ("max_norm", "scale_grad_by_freq"):  # both would count the padding rows
            if given.get(option):
                raise NotImplementedError(f"an embedding has `{option}`")
        ids, weight, padding = given["input"], given["weight"], given.get("padding_idx")
        self.was_needed |= padding is not None or bool(given.get("sparse"))
        vectors = func(ids, weight)
        if padding is None:
            return vectors
        return vectors.detach().where((ids == padding % len(weight))[..., None], vectors)
