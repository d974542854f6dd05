"""Gaussian feature noise, computed from (seed, part, row) alone so that none has to be stored."""

import math

import torch
from torch import Tensor

from fedpipe.randomness import SPLITMIX_CONSTANTS


def standard_normal(base: int, rows: Tensor, width: int) -> Tensor:
    """Return float32 standard normal noise `(len(rows), width)` on the device of `rows`.

    The random bits equal `keyed_bits(base, row, column)`, but are computed with torch.
    """
    columns = torch.arange((width + 1) // 2, device=rows.device)
    bits = _split_mix(_split_mix(_signed(base), rows)[:, None], columns)
    # Each 64 bits give two numbers of 24 bits. Adding a half keeps float32 strictly inside ±1.
    uniform = ((bits.view(torch.int32)[:, :width] >> 8) + 0.5).mul_(2.0**-23)
    return uniform.erfinv_().mul_(math.sqrt(2))


def _split_mix(bits: Tensor | int, keys: Tensor) -> Tensor:
    """Return the SplitMix64 hash of `keys`, seeded by `bits`, in int64 arithmetic."""
    gamma, first, second = map(_signed, SPLITMIX_CONSTANTS)
    mixed = (keys + 1) * gamma + bits
    _xor_shift(mixed, 30).mul_(first)
    _xor_shift(mixed, 27).mul_(second)
    return _xor_shift(mixed, 31)


def _xor_shift(bits: Tensor, shift: int) -> Tensor:
    # torch has no arithmetic on uint64, so the mask removes the copies of the sign bit.
    return bits.bitwise_xor_((bits >> shift).bitwise_and_((1 << (64 - shift)) - 1))


def _signed(bits: int) -> int:
    return bits - (1 << 64) if bits >> 63 else bits
