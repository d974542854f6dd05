"""Sampling each round's cohort."""

import itertools
from collections import Counter

import numpy as np
import pytest

from fedpipe.store.ragged import Ragged
from fedpipe.training.methods import SAMPLERS
from fedpipe.training.settings.flags import Settings


def cohorts(sizes, rounds, **flags):
    clients = Ragged.from_sizes(np.empty(sum(sizes), np.int8), sizes)
    settings = Settings(**flags)
    sampler = SAMPLERS[settings.sampling]()
    sampler.settings = settings
    return [tuple(sampler.sample(r + 1, clients).tolist()) for r in range(rounds)]


@pytest.mark.parametrize(
    "sampling, sizes",
    [("uniform", [1, 2, 3, 14]), ("size", [1, 2, 3, 14]), ("size", [1, 3, 0, 100_000])],
)
def test_pairs_come_as_often_as_they_should(sampling, sizes):
    counts = Counter(cohorts(sizes, 2000, clients_per_round=2, sampling=sampling))
    p = np.array(sizes) / sum(sizes)
    for i, j in itertools.combinations_with_replacement(range(4), 2):
        chance = p[i] * p[j] * (1 + (i != j)) if sampling == "size" else (i != j) / 6
        assert counts.pop((i, j), 0) / 2000 == pytest.approx(chance, abs=0.035)
    assert not counts


def test_periodic_blocks_take_turns():
    found = cohorts([1] * 5, 7, sampling="periodic", sampling_param=[2, 2])
    assert found == [(0, 1), (0, 1), (2, 3), (2, 3), (4,), (4,), (0, 1)]
    drawn = cohorts([1] * 6, 40, sampling="periodic", sampling_param=[3, 1], clients_per_round=2)
    assert set(drawn[1::2]) == {(3, 4), (3, 5), (4, 5)}
