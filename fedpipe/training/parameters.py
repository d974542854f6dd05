"""A module as two vectors: the parameters that train, and the buffers."""

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn


def clone(module: nn.Module) -> nn.Module:
    # deepcopy refuses tensors that hooks such as weight_norm derive from the parameters.
    kept = (value for part in module.modules() for value in vars(part).values())
    derived = {id(t): t.detach().clone() for t in kept if isinstance(t, Tensor) and not t.is_leaf}
    return deepcopy(module, derived)


def trainable(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: one for name, one in module.named_parameters() if one.requires_grad}


def pieces(vectors: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    """Views of the last axis of `vectors`, shaped as the tensors of `like`."""
    cut = vectors.split([one.numel() for one in like], dim=-1)
    lead = vectors.shape[:-1]
    return [piece.view(lead + one.shape) for piece, one in zip(cut, like, strict=True)]


def read_parameters(module: nn.Module) -> Tensor:
    return torch.cat([one.detach().reshape(-1) for one in trainable(module).values()])


def read_buffers(module: nn.Module) -> Tensor:
    """In float64, which also holds counters and indices exactly."""
    nothing = next(module.parameters()).new_empty(0, dtype=torch.float64)
    return torch.cat([nothing, *(one.detach().reshape(-1).double() for one in module.buffers())])


@torch.no_grad()
def load(tensors: Sequence[Tensor], vector: Tensor) -> None:
    for tensor, piece in zip(tensors, pieces(vector, tensors), strict=True):
        tensor.copy_(piece if tensor.is_floating_point() else piece.round())


def load_model(module: nn.Module, x: Tensor, buffers: Tensor) -> None:
    load(list(trainable(module).values()), x)
    load(list(module.buffers()), buffers)
