"""Finding out whether a CUDA graph could replay a function, without capturing one."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def obstacle_to_capture(function: Callable[[], Any], device: torch.device) -> str | None:
    """Call `function`, and return its first operation that a graph could not replay, or None."""
    # Imported here: defining a mode loads torch's compiler, which takes seconds.
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves

    found: list[str] = []

    class HostOpFinder(TorchDispatchMode):
        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            result = op(*args, **kwargs or {})
            tensors = [t for t in tree_leaves((args, kwargs, result)) if isinstance(t, Tensor)]
            if _needs_host(op, args, tensors, device):
                found.append(str(op))
            return result

    with HostOpFinder():
        function()
    if not found and device.type == "cuda" and _synchronises(function):
        return "an operation that waits for the GPU"
    return next(iter(found), None)


def _synchronises(function: Callable[[], Any]) -> bool:
    """Return whether `function` waits for the GPU. Some operations do so without a tag for it."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
        try:
            function()
        except RuntimeError:
            return True
        finally:
            torch.cuda.set_sync_debug_mode(before)
    return False


def _needs_host(op: Any, args: Any, tensors: list[Tensor], device: torch.device) -> bool:
    """Return whether `op` reads from or copies to the host, which a graph cannot replay."""
    name = op.overloadpacket.__name__
    if name in ("index", "index_put", "index_put_"):
        # Only a mask makes the shape depend on the data.
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    # lift_fresh is torch.tensor(...), which copies from the host.
    if name in ("_pack_padded_sequence", "lift_fresh"):
        return True
    # For dropout between layers, each new seed is read by the host and gets a new state buffer.
    if name == "_cudnn_rnn":
        named = dict(zip((arg.name for arg in op._schema.arguments), args, strict=False))
        if named["train"] and named["dropout"] > 0:
            return True
    if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(op.tags):
        return True
    # A number on the host becomes an argument of the kernel, unless it is being copied.
    crosses = name in ("_to_copy", "copy_")
    return any(t.device != device and (crosses or t.ndim > 0) and t.numel() for t in tensors)
