"""Converting between a module and two flat vectors: its trainable parameters and its buffers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn

_SHARED = "_fedpipe_shared"


def share(parameter: nn.Parameter) -> nn.Parameter:
    """Mark a frozen parameter that nothing writes to, so that clones use its memory."""
    setattr(parameter, _SHARED, True)
    return parameter


def is_shared(parameter: nn.Parameter) -> bool:
    return not parameter.requires_grad and hasattr(parameter, _SHARED)


def unshare(parameter: nn.Parameter) -> None:
    delattr(parameter, _SHARED)


def clone(module: nn.Module) -> nn.Module:
    """Return a deep copy of `module`, except for the memory of what `share` has marked."""
    # deepcopy refuses tensors that hooks such as weight_norm derive from the parameters.
    attributes = (value for layer in module.modules() for value in vars(layer).values())
    derived = {
        id(t): t.detach().clone() for t in attributes if isinstance(t, Tensor) and not t.is_leaf
    }
    # New objects, so that moving or unfreezing the copy leaves the original as it is.
    frozen = filter(is_shared, module.parameters())
    copy = deepcopy(module, derived | {id(p): share(nn.Parameter(p.data, False)) for p in frozen})
    # It also drops the hooks on their gradients, with which a pruning mask is often applied.
    for old, new in zip(module.parameters(), copy.parameters(), strict=True):
        for hook in gradient_hooks(old) if new.requires_grad else ():
            new.register_hook(hook)
    return copy


def gradient_hooks(parameter: Tensor) -> list[Callable[[Tensor], Tensor | None]]:
    return list((parameter._backward_hooks or {}).values())


def training_modes(module: nn.Module) -> list[bool]:
    """Return the mode in which each layer trains, for `set_training_modes`.

    A layer that the user put in evaluation mode stays in it, unless the whole module is in it, as
    a pretrained one often is.
    """
    return [layer.training or not module.training for layer in module.modules()]


def set_training_modes(module: nn.Module, modes: Sequence[bool]) -> None:
    module.train()  # which the user may have overridden, to keep some layers frozen
    for layer, training in zip(module.modules(), modes, strict=False):
        layer.training = layer.training and training


def trainable(module: nn.Module) -> dict[str, nn.Parameter]:
    """Return the parameters that require a gradient, by name."""
    return {name: p for name, p in module.named_parameters() if p.requires_grad}


def selects(pattern: str, name: str) -> bool:
    """Return whether `pattern` matches the tensor `name`, or a layer that contains it."""
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")


def split_like(vectors: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    """Split `vectors`, shaped `(..., elements)`, into a view `(..., *t.shape)` per t in `like`."""
    if not like:
        return []
    chunks = vectors.split([tensor.numel() for tensor in like], dim=-1)
    lead = vectors.shape[:-1]
    return [piece.view(lead + tensor.shape) for piece, tensor in zip(chunks, like, strict=True)]


def read_parameters(module: nn.Module, order: Sequence[str] = ()) -> Tensor:
    """Return a copy of the trainable parameters, in `order` or the module's: `(parameters,)`."""
    named = trainable(module)
    return torch.cat([named[name].detach().reshape(-1) for name in order or named])


def read_buffers(module: nn.Module) -> Tensor:
    """Return the buffers, shaped `(buffers,)`, in float64, which holds integer buffers exactly."""
    empty = next(module.parameters()).new_empty(0, dtype=torch.float64)
    return torch.cat([empty, *(b.detach().reshape(-1).double() for b in module.buffers())])


@torch.no_grad()
def load_vector(tensors: Sequence[Tensor], vector: Tensor) -> None:
    """Copy the flat `vector` into `tensors`, rounding for those with an integer dtype."""
    for tensor, piece in zip(tensors, split_like(vector, tensors), strict=True):
        tensor.copy_(piece if tensor.is_floating_point() else piece.round())


class OwnMemory:
    """Where a module's tensors lie, until `vector_to_parameters` points them into its vector."""

    def __init__(self, module: nn.Module) -> None:
        tensors = (t for t in (*module.parameters(), *module.buffers()) if not t.is_sparse)
        self._places = [(tensor, tensor.data, tensor.data_ptr()) for tensor in tensors]

    def restore(self) -> None:
        """Point them back, so that loading other weights overwrites nobody's vector."""
        for tensor, data, address in self._places:
            if tensor.data_ptr() != address:
                tensor.data = data


@contextmanager
def preserve_values(tensors: Sequence[Tensor]) -> Iterator[None]:
    """Undo whatever the block writes to `tensors`."""
    copies = [tensor.detach().clone() for tensor in tensors]
    yield
    for tensor, copy in zip(tensors, copies, strict=True):
        tensor.detach().copy_(copy)
