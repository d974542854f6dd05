"""Frozen parameters: the key `freeze`, and holding them only once in a process."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from fedpipe.errors import FedpipeError
from fedpipe.training.models.generators import preserve_generators
from fedpipe.training.models.parameters import clone, is_shared, selects, share, trainable, unshare

_NAMES_SHOWN, _CHANGES = 8, "_fedpipe_changes"
_SAMPLED_VALUES = 1024


def freeze(module: nn.Module, patterns: Sequence[str]) -> None:
    """Freeze the parameters that `patterns` select. A frozen norm keeps its statistics too."""
    named, names = dict(module.named_parameters(remove_duplicate=False)), list(trainable(module))
    chosen: set[int] = set()
    for pattern in patterns:
        if not (hits := [p for name, p in named.items() if selects(pattern, name)]):
            shown = names[:: -(-len(names) // _NAMES_SHOWN) or 1]
            raise FedpipeError(
                f"`freeze`: {pattern!r} matches no parameter. A pattern must match a whole name, "
                f"with * for any text. The names are such as {', '.join(shown)}."
            )
        chosen |= {id(parameter.requires_grad_(False)) for parameter in hits}
    for layer in module.modules():
        if isinstance(layer, _NormBase) and id(layer.weight) in chosen:
            layer.eval()


def share_frozen(module: nn.Module, batch: Any) -> None:
    """Let all clones of `module` use its frozen parameters' memory, unless it writes there."""
    frozen = [p for p in module.parameters() if not p.requires_grad and type(p) is nn.Parameter]
    for parameter in frozen:
        share(parameter)
    if frozen and _writes_to(frozen, clone(module), batch):
        for parameter in frozen:
            unshare(parameter)


def _writes_to(tensors: Sequence[Tensor], module: nn.Module, batch: Any) -> bool:
    """Return whether a forward pass tries to change `tensors`. It is stopped before it can."""
    # Imported here: defining a mode loads torch's compiler, which takes seconds.
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves

    storages = {t.untyped_storage().data_ptr() for t in tensors if t.layout == torch.strided}

    class Guard(TorchDispatchMode):
        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            schema = op._schema.arguments
            given = dict(zip((one.name for one in schema), args, strict=False)) | (kwargs or {})
            written = [given.get(a.name) for a in schema if a.alias_info and a.alias_info.is_write]
            for tensor in filter(torch.is_tensor, tree_leaves(written)):
                if tensor.untyped_storage().data_ptr() in storages:
                    raise PermissionError
            return op(*args, **kwargs or {})

    # Any other failure is reported by the first step.
    with suppress(Exception), preserve_generators(tensors[0].device), Guard():
        module(batch)
        return False
    return True


def let_change(module: nn.Module, patterns: Sequence[str]) -> None:
    """Give the frozen parameters that `patterns` select a memory of their own, for all clones."""
    frozen = {name: p for name, p in module.named_parameters() if not p.requires_grad}
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not (hits := [p for name, p in frozen.items() if selects(pattern, name)]):
            raise FedpipeError(f"`changes_frozen`: {pattern!r} matches no frozen parameter.")
        for parameter in hits:
            share(parameter).data = parameter.data.clone()
            setattr(parameter, _CHANGES, True)


def changing_frozen(module: nn.Module) -> dict[str, Tensor]:
    """Return the tensors of the parameters that `let_change` has marked."""
    return {name: p.data for name, p in module.named_parameters() if hasattr(p, _CHANGES)}


def sample_of_shared(module: nn.Module) -> dict[str, Tensor]:
    """Return some values of each frozen parameter whose memory all clones use.

    Its version would miss a write through `.data`, and count one of the same values.
    """
    return {
        name: p.data.flatten()[:: p.numel() // _SAMPLED_VALUES | 1].clone()
        for name, p in module.named_parameters()
        if is_shared(p) and p.layout == torch.strided
    }
