"""A copy of a model that has the leading share of each hidden layer."""

import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from fedpipe.errors import FedpipeError

_WEIGHTED = nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d
_NORMS = _NormBase, nn.GroupNorm, nn.LayerNorm


@torch.no_grad()
def narrowed(model: nn.Module, share: float, data: Any) -> nn.Module:
    """Return the copy, whose hidden outputs are divided by `share`. `data` is a batch's input."""
    if share == 1:
        return model
    for name, layer in model.named_modules():
        trains = any(p.requires_grad for p in layer.parameters(recurse=False))
        if trains and not isinstance(layer, _WEIGHTED + _NORMS):
            raise FedpipeError(
                f"{name or 'the model'!r}, a {type(layer).__name__}, has weights of its own. Only "
                "linear layers, convolutions and norms can be sliced, as in mlp, cnn or resnet18."
            )
    narrow, called = deepcopy(model), list[nn.Module]()
    _trial(narrow, data, _layers(narrow, _WEIGHTED), lambda layer, _: called.append(layer))
    if not (hidden := set(called) - set(called[-1:])):
        raise FedpipeError("it has no hidden layer. Choose one that has, such as mlp.")
    try:
        # Each layer is cut to fit what reaches it, so the model's `forward` may be any code.
        _trial(narrow, data, _layers(narrow, _WEIGHTED + _NORMS), partial(_cut, hidden, share))
        fits = _is_part_of(narrow, deepcopy(model), data)
    except Exception as error:  # a user's module may raise anything
        raise FedpipeError(
            f"at the share {share:g} it fails, as its code or a layer assumes a width: {error}"
        ) from error
    if not fits:
        raise FedpipeError("its layers do not read their inputs' leading units, as after `cat`.")
    for layer in hidden:
        layer.register_forward_hook(partial(_divide, share))
    return narrow


def _layers(model: nn.Module, kinds: tuple[type, ...]) -> list[Any]:
    return [layer for layer in model.modules() if isinstance(layer, kinds)]


def _trial(model: nn.Module, data: Any, layers: Iterable[nn.Module], hook: Callable) -> Tensor:
    """Return the scores in evaluation mode, with `hook` called before each of `layers`."""
    with ExitStack() as undo:
        for layer in model.modules():
            undo.callback(setattr, layer, "training", layer.training)
        for layer in layers:
            undo.enter_context(layer.register_forward_pre_hook(hook))
        return model.eval()(data)


def _cut(hidden: set[nn.Module], share: float, layer: Any, inputs: tuple[Tensor, ...]) -> None:
    width = inputs[0].shape[-1 if isinstance(layer, nn.Linear | nn.LayerNorm) else 1]
    sizes = [width]
    if isinstance(layer, _WEIGHTED):
        # As a float, 0.07 × 100 is a little more than 7.
        outputs = math.ceil(len(layer.weight) * (share if layer in hidden else 1) - 1e-9)
        sizes = [outputs, width]
    elif isinstance(layer, nn.LayerNorm):
        sizes = list(inputs[0].shape[-len(layer.normalized_shape) :])
        layer.normalized_shape = tuple(sizes)
    for key in ("in_features", "in_channels", "num_features", "num_channels"):
        vars(layer).update({key: width} if hasattr(layer, key) else {})
    for key in ("out_features", "out_channels"):
        vars(layer).update({key: sizes[0]} if hasattr(layer, key) else {})
    for name, old in [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]:
        new = old[tuple(map(slice, sizes[: old.ndim]))].clone()
        is_parameter = isinstance(old, nn.Parameter)
        setattr(layer, name, nn.Parameter(new, old.requires_grad) if is_parameter else new)


def _is_part_of(narrow: nn.Module, whole: nn.Module, data: Any) -> bool:
    """Return whether `whole` gives the same scores once all that `narrow` lacks is zero."""
    for small, large in zip(_layers(narrow, _WEIGHTED), _layers(whole, _WEIGHTED), strict=True):
        for name, kept in small.named_parameters(recurse=False):
            padded = torch.zeros_like(getattr(large, name))
            padded[tuple(map(slice, kept.shape))] = kept
            setattr(large, name, nn.Parameter(padded))
    scores = []
    for model in (deepcopy(narrow), whole):
        for norm in _layers(model, _NORMS):  # their statistics would count the zeros
            norm.forward = lambda x: x
        scores.append(model.eval()(data))
    return bool((scores[0] - scores[1]).norm() <= 1e-2 * scores[1].norm())


def _divide(share: float, layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    return output.div_(share)
