"""Gaussian feature noise, computed from (seed, part, row) alone so that none has to be stored."""

import math

import torch
from torch import Tensor

from fedpipe.randomness import SPLITMIX_CONSTANTS

# torch has few operations on uint64, so these are the constants' bits as int64.
_GAMMA, _FIRST, _SECOND = (constant - 2**64 for constant in SPLITMIX_CONSTANTS)


def standard_normal(base: int, rows: Tensor, width: int) -> Tensor:
    """Return float32 standard normal noise `(len(rows), width)` on the device of `rows`.

    The random bits equal `keyed_bits(base, row, column)`, but are computed with torch.
    """
    columns = torch.arange((width + 1) // 2, device=rows.device)
    bits = split_mix(split_mix(_signed(base), rows)[:, None], columns)
    # Each 64 bits give two numbers of 24 bits. Adding a half keeps float32 strictly inside ±1.
    uniform = ((bits.view(torch.int32)[:, :width] >> 8) + 0.5).mul_(2.0**-23)
    return uniform.erfinv_().mul_(math.sqrt(2))


def split_mix(bits: Tensor | int, keys: Tensor) -> Tensor:
    """Return the SplitMix64 hash of `keys`, seeded by `bits`, in int64 arithmetic."""
    mixed = (keys + 1) * _GAMMA + bits
    mixed.bitwise_xor_(high_bits(mixed, 30)).mul_(_FIRST)
    mixed.bitwise_xor_(high_bits(mixed, 27)).mul_(_SECOND)
    return mixed.bitwise_xor_(high_bits(mixed, 31))


def high_bits(bits: Tensor, shift: int) -> Tensor:
    """Shift right as if unsigned: the mask removes the copies of the sign bit."""
    return (bits >> shift).bitwise_and_((1 << 64 - shift) - 1)


def _signed(bits: int) -> int:
    return bits - (1 << 64) if bits >> 63 else bits
