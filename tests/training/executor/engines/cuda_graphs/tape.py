"""A stand-in for CUDA graphs on the CPU, with their rules.

Recording carries nothing out. A replay repeats the recorded operations on the recorded memory, with
the recorded Python values and without running any of the Python around them.
"""

from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
READS_VALUES = {
    aten._local_scalar_dense,
    aten.nonzero,
    aten.masked_select,
    aten.equal,
    aten.lift_fresh,
}


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def snapshot_views(tree):
    """Return views of the same memory, whose shapes later in-place operations cannot change."""
    return tree_map_only(torch.Tensor, torch.Tensor.detach, tree)


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.overwritten = [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        assert op.overloadpacket not in READS_VALUES, f"{op} would wait for the GPU"
        kwargs = kwargs or {}
        named = dict(zip((one.name for one in op._schema.arguments), args, strict=False)) | kwargs
        for one in op._schema.arguments:
            if one.alias_info and one.alias_info.is_write:
                self.overwritten += [(t, t.clone()) for t in tensors(named.get(one.name))]
        if op.overloadpacket is aten.native_batch_norm:  # its schema omits these writes
            self.overwritten += [(t, t.clone()) for t in tensors(args[3:5])]
        inputs = snapshot_views((args, kwargs))
        result = op(*args, **kwargs)
        if not op.is_view and torch.Tag.inplace_view not in op.tags:
            # With gradients off, the CPU's LSTM would not return what its backward pass needs.
            self.operations.append(
                (op, torch.is_grad_enabled(), *inputs, snapshot_views(tensors(result)))
            )
        return result


class TapeRecorder:
    replays = 0
    warming_up = staticmethod(nullcontext)

    def record(self, work):
        states = torch.get_rng_state()
        with Tape() as tape:
            work()
        torch.set_rng_state(states)
        for tensor, before in reversed(tape.overwritten):
            tensor.detach().copy_(before)

        @torch.no_grad()
        def replay():
            TapeRecorder.replays += 1
            for op, with_gradients, args, kwargs, outputs in tape.operations:
                with torch.set_grad_enabled(with_gradients):
                    results = tensors(op(*args, **kwargs))
                for output, fresh in zip(outputs, results, strict=True):
                    assert output.shape == fresh.shape, f"the shape of {op} depends on the data"
                    output.copy_(fresh)

        return replay
