"""The engine for many clients in one forward and backward pass, through `torch.vmap`."""

import inspect
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import embedding
from torch.overrides import TorchFunctionMode

from fedpipe.training.api.clients import Outputs
from fedpipe.training.executor.engines.base import DEFAULT_WIRING, Engine, Names, Wiring
from fedpipe.training.executor.objective import Objective
from fedpipe.training.models.parameters import split_like
from fedpipe.training.models.pretrained.text import TextModel
from fedpipe.training.models.recurrent import RecurrentEncoder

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
        # The last step's views, which take as long to make as a small model's step.
        self._leaves: tuple[Any, list[Tensor]] = None, []
        self._room: tuple[Tensor, list[Tensor]] | None = None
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
        outputs, leaves = self.forward(y, data)
        losses = self.losses(outputs.scores, target, mask)
        # No client's loss depends on another's weights, so one backward pass serves all.
        return self.backward(losses.sum(), leaves, y, only), losses.detach()

    def forward(self, y: Tensor, data: Any) -> tuple[Outputs, list[Tensor]]:
        leaves = self._leaves_of(y)
        # The mode slows every operation, so it stays on only if the first pass needed it. In
        # evaluation it also keeps attention off torch's fused path, which vmap cannot run.
        watching = self._watches_lookups or not self.model.training
        with _EmbeddingOptions() if watching else nullcontext() as mode:
            result = self.scores(torch.vmap(self._forward), leaves, data)
        self._watches_lookups = mode is not None and mode.was_needed
        return Outputs(*result) if self._has_features else Outputs(result, {}), leaves

    def losses(self, scores: Tensor, target: Tensor, mask: Tensor | None) -> Tensor:
        return self.objective.client_losses(scores, target, mask)

    def _leaves_of(self, y: Tensor) -> list[Tensor]:
        place = y.data_ptr(), y.shape, y.stride()
        if self._leaves[0] == place:
            return self._leaves[1]
        leaves = [piece.detach().requires_grad_() for piece in split_like(y.detach(), self._like)]
        if y.is_cpu:  # on a GPU, graphs hide the cost, and the stack's memory is counted
            self._leaves = place, leaves
        return leaves

    def _room_for_gradient(self, y: Tensor, keep: bool) -> tuple[Tensor, list[Tensor]]:
        if keep or not y.is_cpu:
            return super()._room_for_gradient(y, keep)
        if self._room is None or self._room[0].shape != y.shape:
            self._room = super()._room_for_gradient(y, keep)
        return self._room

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
