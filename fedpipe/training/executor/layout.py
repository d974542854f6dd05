"""Where each of a model's tensors lies in its two flat vectors, and which of them are personal."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from functools import cached_property
from operator import eq
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from fedpipe.errors import FedpipeError, error_context, unknown_name
from fedpipe.training.api.round import Layout, Model
from fedpipe.training.models.parameters import (
    clone,
    load_vector,
    read_buffers,
    selects,
    split_like,
    trainable,
)
from fedpipe.training.models.several import ClientModels

_NORMS = _NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm


class ModelLayout(Layout):
    """The shared parameters come first, in the module's order, and the personal ones after them.

    So x is the start of the whole vector, and an algorithm needs to know nothing of the rest.
    `names` lists the trainable parameters in that order, and `shared` counts the elements of x.
    """

    def __init__(self, model: nn.Module, personal: Sequence[str], batch: Callable[[], Any]) -> None:
        """`batch()` returns an input of the model, for finding out what a forward pass does."""
        self._model, self._batch = model, batch
        parameters, self._buffers = trainable(model), dict(model.named_buffers())
        with error_context("`personal`"):
            self.personal = kept = self._select(personal)
        self.names = sorted(parameters, key=lambda name: name in kept)
        self._parameters = [parameters[name] for name in self.names]
        self.shared = sum(p.numel() for name, p in parameters.items() if name not in kept)

    @cached_property
    def personal_buffers(self) -> Tensor:
        return self.buffer_positions(self.personal)

    @cached_property
    def shared_buffers(self) -> Tensor:
        return self.buffer_positions(self._buffers.keys() - self.personal)

    def by_name(self, y: Tensor) -> dict[str, Tensor]:
        count = len(self.names)
        if y.shape[-1] == self.shared:
            count = sum(name not in self.personal for name in self.names)
        return dict(zip(self.names, split_like(y, self._parameters[:count]), strict=False))

    def buffers_by_name(self, buffers: Tensor) -> dict[str, Tensor]:
        pieces = split_like(buffers, list(self._buffers.values()))
        return dict(zip(self._buffers, pieces, strict=True))

    def select(self, selectors: str | Sequence[str]) -> tuple[str, ...]:
        """Return the names of the parameters that are `shared`, `personal`, or as in that key."""
        if selectors in ("shared", "personal"):
            wanted = selectors == "personal"
            return tuple(name for name in self.names if (name in self.personal) == wanted)
        chosen = self._select([selectors] if isinstance(selectors, str) else selectors)
        return tuple(name for name in self.names if name in chosen)

    def mask(self, selectors: str | Sequence[str]) -> Tensor:
        return self.mask_of(self.select(selectors))

    def mask_of(self, names: Collection[str]) -> Tensor:
        named = dict(zip(self.names, self._parameters, strict=True))
        return _spread(named, names).to(self._parameters[0].device)

    def read(self, module: nn.Module) -> Model:
        """Return a copy of the tensors of `module`, which is the model or a clone of it."""
        named = dict(module.named_parameters())
        for name, like in zip(self.names, self._parameters, strict=True):
            if name not in named or named[name].shape != like.shape:
                raise FedpipeError(
                    f"the module lacks the run's parameter {name!r}, shaped {tuple(like.shape)}."
                )
        parameters = torch.cat([named[name].detach().reshape(-1) for name in self.names])
        return Model(parameters, read_buffers(module))

    def holds_all_of(self, module: Any) -> bool:
        """Return whether `module` is the run's model, but for the values that `read` returns."""
        if type(module) is not type(self._model) or repr(module) != repr(self._model):
            return False
        ours, theirs = (dict(one.named_parameters()) for one in (self._model, module))
        shapes = (
            {k: t.shape for k, t in (*m.named_parameters(), *m.named_buffers())}
            for m in (self._model, module)
        )
        frozen = ours.keys() - self.names
        return eq(*shapes) and all(torch.equal(ours[k], theirs[k].to(ours[k])) for k in frozen)

    def load(self, module: nn.Module, model: Model) -> None:
        named = dict(module.named_parameters())
        load_vector([named[name] for name in self.names], model.parameters)
        load_vector(list(module.buffers()), model.buffers)

    def layer(self, name: str) -> str:
        """Return the name of a layer in the module. `head` is the last linear layer to run."""
        layers = dict(self._model.named_modules())
        if name != "head" and name not in layers:
            raise unknown_name("layer", name, ["head", *filter(None, layers)])
        return self._heads[-1] if name == "head" else name

    @cached_property
    def changing_shared_buffers(self) -> list[str]:
        if not len(self.shared_buffers):
            return []
        with torch.no_grad():
            (trial := clone(self._model))(self._batch())
        return [
            name
            for name, after in trial.named_buffers()
            if name not in self.personal and not torch.equal(after, self._buffers[name])
        ]

    @cached_property
    def _heads(self) -> list[str]:
        """The name of the head, or of each of `client_models`."""
        # Not the last one defined, as a module may define its layers in any order.
        trial, called = clone(self._model).eval(), []
        names = {layer: name for name, layer in trial.named_modules()}
        with ExitStack() as hooks, torch.no_grad():
            for layer in filter(lambda layer: isinstance(layer, nn.Linear), names):
                hooks.enter_context(layer.register_forward_pre_hook(lambda m, _: called.append(m)))
            trial(self._batch())
        if not called:
            raise FedpipeError(
                "the head is the model's last linear layer, and this model calls no nn.Linear. "
                "Name the layer instead."
            )
        several = isinstance(trial, ClientModels)
        return list({several and names[m].partition(".")[0]: names[m] for m in called}.values())

    def buffer_positions(self, names: Collection[str]) -> Tensor:
        return _spread(self._buffers, names).nonzero()[:, 0].to(self._parameters[0].device)

    def _select(self, selectors: Sequence[str]) -> set[str]:
        """Return the names of the parameters and buffers that any of `selectors` takes."""
        named = {**trainable(self._model), **self._buffers}
        chosen: set[str] = set()
        for selector in selectors:
            ids = set(map(id, self._tensors(selector)))
            if not (names := {name for name, tensor in named.items() if id(tensor) in ids}):
                raise FedpipeError(
                    "the model has no norm layer with weights or statistics. Choose one that "
                    "has, such as resnet18."
                    if selector == "norm"
                    else f"{selector!r} matches nothing that trains. The parameters are "
                    f"{', '.join(trainable(self._model))}."
                )
            chosen |= names
        return chosen

    def _tensors(self, selector: str) -> list[Tensor]:
        model = self._model
        if selector in ("all", "head", "norm"):
            layers: list[nn.Module] = [m for m in model.modules() if isinstance(m, _NORMS)]
            if selector != "norm":
                layers = [*map(model.get_submodule, self._heads if selector == "head" else [""])]
            return [t for layer in layers for t in (*layer.parameters(), *layer.buffers())]
        found: list[Tensor] = []
        for prefix, layer in model.named_modules(remove_duplicate=False):
            parameters = dict(layer.named_parameters(prefix, recurse=False, remove_duplicate=False))
            own = parameters | dict(layer.named_buffers(prefix, recurse=False))
            hits = [name for name in own if selects(selector, name)]
            found += [own[name] for name in hits]
            if parameters.keys() & hits:  # running statistics belong with their layer's weights
                found += layer.buffers(recurse=False)
        return found


def _spread(tensors: dict[str, Any], chosen: Collection[str]) -> Tensor:
    """Return, for each element of the concatenated `tensors`, whether its tensor is `chosen`."""
    pieces = (torch.full((t.numel(),), name in chosen) for name, t in tensors.items())
    return torch.cat([torch.zeros(0, dtype=torch.bool), *pieces])
