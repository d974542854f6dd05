"""The values of `lr_schedule`. Each gives the factor on `lr` in a round, counted from 1."""

import math


def constant(round: int, rounds: int) -> float:
    return 1.0


def cosine(round: int, rounds: int) -> float:
    return (1 + math.cos(math.pi * (round - 1) / rounds)) / 2


def linear(round: int, rounds: int) -> float:
    return 1 - (round - 1) / rounds


def inverse_sqrt(round: int, rounds: int) -> float:
    return round**-0.5
