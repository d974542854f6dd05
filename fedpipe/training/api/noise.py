"""Noise that is a function of a key and a position, so it is the same on every rank and device.

Each key starts a SplitMix64 stream (Steele, Lea and Flood, 2014). torch's own float32 normal draws
come from 24 bits, which cuts their tails off near 5.8 deviations.
"""

import hashlib
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fedpipe.data.batch.noise import high_bits, split_mix
from fedpipe.data.device import to_device

# The elements of a block. On a CPU, its temporaries fit the cache.
_BLOCK_ON_CPU, _BLOCK_ON_GPU = 1 << 16, 1 << 24


def normal(keys: np.ndarray, size: int, like: Tensor) -> Tensor:
    """Return standard normal noise `(*keys.shape, size)`, with the dtype and device of `like`."""
    return _draw(keys, size, like, _normal_from_bits)


def secret_normal(key: bytes, size: int, like: Tensor) -> Tensor:
    """Return noise `(size,)` like `normal`'s, of which no part gives away another.

    SplitMix64's state can be worked out from its outputs, so these bits are SHAKE-128's.
    """
    noise = like.new_empty(size)
    for index, block in enumerate(noise.split(_BLOCK_ON_CPU)):
        stream = hashlib.shake_128(key + index.to_bytes(8)).digest(8 * len(block))
        bits = np.frombuffer(stream, "<i8").astype(np.int64)
        block.copy_(_normal_from_bits(to_device(bits, like.device)))
    return noise


def secret_normal_pairs(key: bytes, size: int, like: Tensor) -> Tensor:
    """Return noise like `secret_normal`'s, but fast enough to draw at every local step.

    The bits are AES's in counter mode, so each `key` of 32 bytes may serve only one draw. By Box
    and Muller's method, two words give a radius that reaches 9 deviations, and a third the angle.
    """
    from cryptography.hazmat.primitives import ciphers

    cipher = ciphers.Cipher(ciphers.algorithms.AES(key), ciphers.modes.CTR(bytes(16)))
    stream = cipher.encryptor().update(bytes(12 * -(-size // 2)))
    words = np.frombuffer(stream, "<i4").reshape(3, -1) & (2**31 - 1)
    radius, low, angle = values = to_device(words, like.device).to(like.dtype)
    radius.add_(low.add_(0.5), alpha=2.0**-31).mul_(2.0**-31).log_().mul_(-2).sqrt_()
    torch.cos(angle.mul_(np.pi * 2.0**-30), out=low)
    angle.sin_()
    return values[1:].mul_(radius).view(-1)[:size]


def _normal_from_bits(bits: Tensor) -> Tensor:
    # 53 bits give a probability of at most a half, and another bit gives the sign.
    tail = (bits & (2**53 - 1)).double().add_(0.5).mul_(2.0**-54)
    return torch.special.ndtri(tail).copysign_(bits)


def uniform(keys: np.ndarray, size: int, like: Tensor) -> Tensor:
    """Return noise on [0, 1) in the way of `normal`."""
    # With more bits than the dtype holds, a value could round up to 1.
    digits = 1 - int(np.log2(torch.finfo(like.dtype).eps))
    return _draw(
        keys,
        size,
        like,
        lambda bits: high_bits(bits, 64 - digits).to(like.dtype).mul_(2.0**-digits),
    )


def _draw(keys: np.ndarray, size: int, like: Tensor, convert: Callable[[Tensor], Tensor]) -> Tensor:
    starts = to_device(keys.reshape(-1, 1).view(np.int64), like.device)
    noise = like.new_empty(len(starts), size)
    width = max(1, (_BLOCK_ON_CPU if like.is_cpu else _BLOCK_ON_GPU) // max(1, len(starts)))
    for first in range(0, size, width):
        last = min(first + width, size)
        positions = torch.arange(first, last, device=like.device)
        noise[:, first:last] = convert(split_mix(starts, positions))
    return noise.view(*keys.shape, size)
