"""Cohorts, the dealing of clients, and the order-independent sum."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
import torch

from fedpipe.store.ragged import Ragged
from fedpipe.training.distributed.balance import deal
from fedpipe.training.distributed.group import Ranks
from fedpipe.training.distributed.reduce import Sums
from fedpipe.training.server.sampling import draw_cohort
from fedpipe.training.settings import Settings


def cohorts(sizes, rounds, **flags):
    clients = Ragged.from_sizes(np.empty(sum(sizes), np.int8), sizes)
    return [tuple(draw_cohort(Settings(**flags), clients, r + 1).tolist()) for r in range(rounds)]


@pytest.mark.parametrize(
    "sampling, sizes",
    [("uniform", [1, 2, 3, 14]), ("size", [1, 2, 3, 14]), ("size", [1, 3, 0, 100_000])],
)
def test_pairs_come_as_often_as_without_replacement(sampling, sizes):
    counts = Counter(cohorts(sizes, 2000, clients_per_round=2, sampling=sampling))
    p = np.array(sizes) / sum(sizes) if sampling == "size" else np.full(4, 0.25)
    pairs = list(itertools.combinations(range(4), 2))
    assert set(counts) <= set(pairs)
    for i, j in pairs:
        chance = p[i] * p[j] * (1 / (1 - p[i]) + 1 / (1 - p[j]))
        assert counts[i, j] / 2000 == pytest.approx(chance, abs=0.035)


def test_periodic_blocks_take_turns():
    found = cohorts([1] * 5, 7, sampling="periodic", sampling_param=[2, 2])
    assert found == [(0, 1), (0, 1), (2, 3), (2, 3), (4,), (4,), (0, 1)]
    drawn = cohorts([1] * 6, 40, sampling="periodic", sampling_param=[3, 1], clients_per_round=2)
    assert set(drawn[1::2]) == {(3, 4), (3, 5), (4, 5)}


@pytest.mark.parametrize("ranks", [1, 2, 3, 50])
def test_clients_are_dealt_once_and_evenly(ranks):
    work = np.random.RandomState(0).lognormal(2, 1, 37).astype(int) + 1
    shares = deal(work, ranks, 5, fixed=False)
    stacks = [stack for share in shares for stack in share]
    assert sorted(np.concatenate(stacks)) == list(range(37))
    assert all(len(stack) <= 5 and (np.diff(work[stack]) <= 0).all() for stack in stacks)
    busiest = max(sum(work[stack].sum() for stack in share) for share in shares)
    assert busiest <= 1.05 * max(work.sum() / ranks, work.max())


def test_a_huge_client_does_not_pad_a_whole_cohort():
    work = np.array([50_000] + [2] * 999)
    [stacks] = deal(work, 1, 1000, fixed=False)
    assert sum(len(stack) * work[stack].max() for stack in stacks) < 2 * work.sum()


def test_fixed_stacks_do_not_depend_on_the_ranks():
    work = np.random.RandomState(0).randint(1, 9, 37)
    found = {
        frozenset(tuple(stack) for share in deal(work, ranks, 5, fixed=True) for stack in share)
        for ranks in (1, 2, 3, 50)
    }
    assert len(found) == 1


def test_exact_sums_ignore_order_where_plain_ones_do_not():
    rng = np.random.RandomState(0)
    terms = torch.tensor(rng.normal(size=(300, 40)) * 10.0 ** rng.randint(-9, 5, (300, 40)))

    def total(exact, order):
        sums = Sums(exact, like=terms)
        for index in order:
            sums.add({"a": terms[index]})
        return sums.over(Ranks(torch.device("cpu")))["a"].tolist()

    orders = range(300), rng.permutation(300)
    assert total(False, orders[0]) != total(False, orders[1])
    assert total(True, orders[0]) == total(True, orders[1])
    truth = [math.fsum(column) for column in terms.T.tolist()]
    assert total(True, orders[0]) == pytest.approx(truth, rel=1e-15, abs=1e-13)
