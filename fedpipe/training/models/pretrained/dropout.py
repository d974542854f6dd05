"""Dropout on a CPU, with masks from the thread's own generator.

torch's masks take a seventh of a transformer's step, and come from one generator for all threads.
"""

import inspect
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import dropout, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from fedpipe.training.models.thread_generator import draw_uint16

_DROPOUT = inspect.signature(dropout)
_LEVELS = 1 << 16


class ThreadDropout(TorchFunctionMode):
    """Within it, `dropout` and attention draw from the thread's generator."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is dropout:
            given = _DROPOUT.bind(*args, **kwargs)
            given.apply_defaults()
            x, rate, training, inplace = given.arguments.values()
            if training and 0 < rate < 1 and not inplace:
                return _drop(x, rate)
        is_attention = func is scaled_dot_product_attention and len(args) == 3
        if is_attention and kwargs.get("dropout_p") and not kwargs.get("enable_gqa"):
            return _attention(*args, **kwargs)
        return func(*args, **kwargs)


def _drop(x: Tensor, rate: float) -> Tensor:
    """The rate is rounded to a multiple of 2⁻¹⁶, and the scale matches that rate."""
    dropped = min(round(rate * _LEVELS), _LEVELS - 1)
    kept = torch.from_numpy(draw_uint16(x.numel()) >= dropped).view(x.shape)
    return x * kept.to(x.dtype).mul_(_LEVELS / (_LEVELS - dropped))


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`scaled_dot_product_attention`, which with dropout has no fused kernel on a CPU either."""
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        # Finite, so that a row which sees nothing gives no NaN.
        scores = scores.masked_fill(~attn_mask, torch.finfo(scores.dtype).min)
    elif attn_mask is not None:
        scores = scores + attn_mask
    return _drop(scores.softmax(-1), dropout_p) @ value
