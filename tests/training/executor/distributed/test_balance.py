"""Grouping clients into stacks, and assigning the stacks to ranks."""

import numpy as np
import pytest

from fedpipe.training.executor.distributed.balance import assign_stacks


@pytest.mark.parametrize("ranks", [1, 2, 3, 50])
def test_clients_are_assigned_once_and_evenly(ranks):
    steps = np.random.RandomState(0).lognormal(2, 1, 37).astype(int) + 1
    by_rank = assign_stacks(steps, ranks, 5, deterministic=False)
    stacks = [stack for of_rank in by_rank for stack in of_rank]
    assert sorted(np.concatenate(stacks)) == list(range(37))
    assert all(len(stack) <= 5 and (np.diff(steps[stack]) <= 0).all() for stack in stacks)
    busiest = max(sum(steps[stack].sum() for stack in of_rank) for of_rank in by_rank)
    assert busiest <= 1.05 * max(steps.sum() / ranks, steps.max())


def test_a_huge_client_does_not_pad_a_whole_cohort():
    steps = np.array([50_000] + [2] * 999)
    [stacks] = assign_stacks(steps, 1, 1000, deterministic=False)
    assert sum(len(stack) * steps[stack].max() for stack in stacks) < 2 * steps.sum()


def test_fixed_stacks_do_not_depend_on_the_ranks():
    steps = np.random.RandomState(0).randint(1, 9, 37)
    found = {
        frozenset(
            tuple(stack)
            for of_rank in assign_stacks(steps, ranks, 5, deterministic=True)
            for stack in of_rank
        )
        for ranks in (1, 2, 3, 50)
    }
    assert len(found) == 1
