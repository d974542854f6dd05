"""Seeds and generators. Every random draw depends on (seed, purpose, keys) and on nothing else."""

import hashlib
import json

import numpy as np
from numpy.typing import ArrayLike, NDArray

# SplitMix64's increment and its two multipliers.
SPLITMIX_CONSTANTS = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


def derive_seed(seed: int, purpose: str, *keys: int) -> int:
    """Return a 64-bit seed for this `purpose` and these `keys`, such as a round and a client."""
    text = json.dumps([int(seed), purpose, *map(int, keys)])
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little")


def seeded_rng(seed: int, purpose: str, *keys: int) -> np.random.RandomState:
    """Return a new generator, seeded with `derive_seed(seed, purpose, *keys)`.

    It is a RandomState, the only generator whose output numpy keeps fixed (NEP 19).
    """
    return np.random.RandomState(np.random.PCG64(derive_seed(seed, purpose, *keys)))


def keyed_bits(base: int | NDArray[np.uint64], *keys: ArrayLike) -> NDArray[np.uint64]:
    """Return 64 random bits for each element of the integer `keys`, in their broadcast shape.

    Creating a generator for each client costs Python time. This function draws for a whole cohort
    at once, and an element's bits do not depend on the other elements. `base` comes from
    `derive_seed`. Each key is one step of SplitMix64 (Steele, Lea and Flood, 2014).
    """
    gamma, first, second = map(np.uint64, SPLITMIX_CONSTANTS)
    bits = np.array(base, np.uint64, ndmin=1)
    for key in keys:
        bits = bits + (np.atleast_1d(key).astype(np.uint64) + 1) * gamma
        bits = (bits ^ (bits >> 30)) * first
        bits = (bits ^ (bits >> 27)) * second
        bits ^= bits >> 31
    return bits
