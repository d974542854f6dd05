"""Grouping a cohort's clients into stacks, and assigning the stacks to ranks."""

import heapq
import math

import numpy as np

# A stack's plan is padded to its client with the most steps. This bounds steps × clients.
_MAX_PLANNED_BATCHES = 1 << 16


def assign_stacks(
    steps: np.ndarray, world_size: int, stack_size: int, deterministic: bool
) -> list[list[np.ndarray]]:
    """Return each rank's stacks. A stack is an array of positions in `steps`.

    `steps` holds each client's number of local steps, shaped `(clients,)`. A stack holds clients
    with similar numbers, the largest first, so that few of its steps are padding.

    If `deterministic`, clients are grouped into stacks before the stacks are assigned to ranks, so
    a client has the same neighbours on any number of ranks.
    """
    order = np.argsort(-steps, kind="stable")
    if not deterministic:
        return [
            _group_into_stacks(order[indices], steps, stack_size)
            for indices in _assign_greedily(steps[order], world_size)
        ]
    stacks = _group_into_stacks(order, steps, stack_size)
    by_rank = _assign_greedily(np.array([steps[stack].sum() for stack in stacks]), world_size)
    return [[stacks[index] for index in indices] for indices in by_rank]


def _group_into_stacks(order: np.ndarray, steps: np.ndarray, stack_size: int) -> list[np.ndarray]:
    """Split `order`, which is sorted by descending steps, into stacks of nearly equal size."""
    stacks = []
    while remaining := len(order):
        limit = min(stack_size, max(1, _MAX_PLANNED_BATCHES // int(steps[order[0]])))
        size = math.ceil(remaining / math.ceil(remaining / limit))
        stacks.append(order[:size])
        order = order[size:]
    return stacks


def _assign_greedily(steps: np.ndarray, world_size: int) -> list[np.ndarray]:
    """Give each item in turn to the rank with the fewest steps. Return each rank's items."""
    if world_size == 1:
        return [np.arange(len(steps))]
    loads = [(0, rank) for rank in range(world_size)]
    owners = np.empty(len(steps), np.int64)
    for index, amount in enumerate(steps.tolist()):
        load, rank = loads[0]
        owners[index] = rank
        heapq.heapreplace(loads, (load + amount, rank))
    return [np.flatnonzero(owners == rank) for rank in range(world_size)]
