"""Clients that hold only some of the model: a narrower copy, or one of `client_models`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fedpipe.errors import FedpipeError
from fedpipe.training.api.round import Model
from fedpipe.training.executor.layout import ModelLayout
from fedpipe.training.models.parameters import trainable


class Submodel(NamedTuple):
    module: nn.Module
    layout: ModelLayout
    places: Model  # where each element of its two vectors lies in the whole model's

    def of(self, whole: Model) -> Model:
        return Model(*(t.index_select(0, at) for t, at in zip(whole, self.places, strict=True)))


class Submodels(list[Submodel]):
    """Client i holds number i mod K. Without any, each holds the whole model."""

    def numbers_in(self, clients: np.ndarray) -> int:
        """Return how many shared parameters these clients hold together."""
        return int(np.take([one.layout.shared for one in self], clients, mode="wrap").sum())

    def average(
        self, clients: np.ndarray, p: np.ndarray, move: Tensor | None, buffers: Tensor | None
    ) -> None:
        """Turn sums with the weights `p` into means over the clients that hold each element."""
        weights = np.bincount(clients % len(self), p, len(self)).tolist()
        for kind, total in enumerate((move, buffers)):
            if total is None:
                continue
            held = torch.zeros_like(total)
            for one, weight in zip(self, weights, strict=True):
                places = one.places.buffers if kind else one.places.parameters[: one.layout.shared]
                held.index_add_(0, places, held.new_full(places.shape, weight))
            total /= held.masked_fill_(held == 0, 1)


def locate(
    modules: Sequence[nn.Module], model: nn.Module, layout: ModelLayout, batch: Callable[[], Any]
) -> Submodels:
    """Each of `modules` is a layer of `model`, or has the leading corners of its tensors."""
    if not modules:
        return Submodels()
    parameters, buffers = (torch.arange(len(t), device=t.device) for t in layout.read(model))
    whole, found = layout.by_name(parameters) | layout.buffers_by_name(buffers), Submodels()
    prefixes = {layer: f"{name}." for name, layer in model.named_modules() if name}
    for module in modules:
        prefix, places = prefixes.get(module, ""), {}
        for name, tensor in (*trainable(module).items(), *module.named_buffers()):
            if prefix + name in whole:
                places[name] = whole[prefix + name][tuple(map(slice, tensor.shape))]
            if name not in places or places[name].shape != tensor.shape:
                raise FedpipeError(f"`submodels`: {name!r} is no corner of a tensor of the model.")
        own = ModelLayout(module, [n for n in places if prefix + n in layout.personal], batch)
        orders = own.names, dict(module.named_buffers())
        vectors = (torch.cat([buffers[:0], *(places[n].flatten() for n in o)]) for o in orders)
        found.append(Submodel(module, own, Model(*vectors)))
    return found
