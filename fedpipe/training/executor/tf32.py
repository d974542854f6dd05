"""Allowing or forbidding TF32 on a GPU, whatever flags the caller has set in torch.

torch has two interfaces for this. In the newer, each kind of operation has an `fp32_precision`, and
"none" inherits from the level above. The older interface has flags of its own, and reading such a
flag raises an error while the two interfaces disagree.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    """Set both interfaces alike, so that either can be read, and restore both afterwards."""
    backends: Any = torch.backends
    cudnn = backends.cudnn
    on_gpu = backends.cuda.matmul, cudnn.conv, cudnn.rnn
    # From the top level down. The CPU's matmul is here because it shares an older flag.
    levels = backends, cudnn, *on_gpu, backends.mkldnn.matmul
    with ExitStack() as undo:
        for level in (cudnn.conv, cudnn.rnn):
            undo.callback(_inherit_unless, level, level.fp32_precision)
        for level in levels:
            # With the levels above it cleared, a level shows its own value and not theirs.
            undo.callback(setattr, level, "fp32_precision", level.fp32_precision)
            level.fp32_precision = "none"
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        undo.callback(setattr, cudnn, "allow_tf32", _older_cudnn_flag())

        backends.cuda.matmul.allow_tf32 = cudnn.allow_tf32 = allowed
        for level in on_gpu:
            level.fp32_precision = "tf32" if allowed else "ieee"
        yield


def _inherit_unless(level: Any, value: str) -> None:
    """Make `level` inherit its precision, unless it already reads as `value`.

    torch 2.14 starts cuDNN at "tf32 unless a level above is set", a state that cannot be set again.
    """
    if level.fp32_precision != value:
        level.fp32_precision = "none"


def _older_cudnn_flag() -> bool:
    """Return `cudnn.allow_tf32`. Call this while the newer interface is cleared.

    Reading the flag then raises only if the flag is on.
    """
    try:
        return torch.backends.cudnn.allow_tf32
    except RuntimeError:
        return True
