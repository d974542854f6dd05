"""Grouping clients into stacks, and assigning the stacks to ranks."""

import numpy as np
import pytest

from fedpipe.training.distributed.balance import assign_stacks


@pytest.mark.parametrize("ranks", [1, 2, 3, 50])
def test_clients_are_dealt_once_and_evenly(ranks):
    work = np.random.RandomState(0).lognormal(2, 1, 37).astype(int) + 1
    shares = assign_stacks(work, ranks, 5, fixed=False)
    stacks = [stack for share in shares for stack in share]
    assert sorted(np.concatenate(stacks)) == list(range(37))
    assert all(len(stack) <= 5 and (np.diff(work[stack]) <= 0).all() for stack in stacks)
    busiest = max(sum(work[stack].sum() for stack in share) for share in shares)
    assert busiest <= 1.05 * max(work.sum() / ranks, work.max())


def test_a_huge_client_does_not_pad_a_whole_cohort():
    work = np.array([50_000] + [2] * 999)
    [stacks] = assign_stacks(work, 1, 1000, fixed=False)
    assert sum(len(stack) * work[stack].max() for stack in stacks) < 2 * work.sum()


def test_fixed_stacks_do_not_depend_on_the_ranks():
    work = np.random.RandomState(0).randint(1, 9, 37)
    found = {
        frozenset(
            tuple(stack) for share in assign_stacks(work, ranks, 5, fixed=True) for stack in share
        )
        for ranks in (1, 2, 3, 50)
    }
    assert len(found) == 1
