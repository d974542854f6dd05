"""Which rank trains which clients, and in which stacks."""

import heapq
import math

import numpy as np

# A stack's plan is padded to its busiest client. This bounds it where a few clients are huge.
_MOST_BATCHES = 1 << 16


def deal(work: np.ndarray, ranks: int, stack_size: int, fixed: bool) -> list[list[np.ndarray]]:
    """For each rank its stacks, as positions in `work`.

    A stack holds clients of like work, the busiest first, so that few of its steps are idle. If
    `fixed`, the stacks are cut before they are dealt, and so do not depend on the ranks.
    """
    order = np.argsort(-work, kind="stable")
    if not fixed:
        return [_cut(order[share], work, stack_size) for share in _balance(work[order], ranks)]
    stacks = _cut(order, work, stack_size)
    shares = _balance(np.array([work[stack].sum() for stack in stacks]), ranks)
    return [[stacks[index] for index in share] for share in shares]


def _cut(order: np.ndarray, work: np.ndarray, stack_size: int) -> list[np.ndarray]:
    stacks = []
    while left := len(order):
        most = min(stack_size, max(1, _MOST_BATCHES // int(work[order[0]])))
        size = math.ceil(left / math.ceil(left / most))
        stacks.append(order[:size])
        order = order[size:]
    return stacks


def _balance(work: np.ndarray, ranks: int) -> list[np.ndarray]:
    """Each item in turn goes to the rank that has least so far."""
    if ranks == 1:
        return [np.arange(len(work))]
    loads = [(0, rank) for rank in range(ranks)]
    owners = np.empty(len(work), np.int64)
    for index, amount in enumerate(work.tolist()):
        load, rank = loads[0]
        owners[index] = rank
        heapq.heapreplace(loads, (load + amount, rank))
    return [np.flatnonzero(owners == rank) for rank in range(ranks)]
