from collections import Counter

import numpy as np
import pytest
from scipy import stats

from fedpipe.data.sampling.shuffle import permutation_at
from fedpipe.randomness import keyed_bits


def permutations(size, count):
    keys = keyed_bits(size, np.arange(count)).repeat(size)
    positions = np.tile(np.arange(size), count)
    return permutation_at(keys, np.full_like(positions, size), positions).reshape(count, size)


@pytest.mark.parametrize("size", [1, 2, 3, 7, 64, 65, 999, 70_001])
def test_a_shuffle_is_a_permutation(size):
    assert (np.sort(permutations(size, 5)) == np.arange(size)).all()


@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_every_permutation_of_a_tiny_client_is_about_equally_likely(size):
    counts = np.array(list(Counter(map(tuple, permutations(size, 60_000).tolist())).values()))
    assert len(counts) == np.prod(range(1, size + 1))
    assert np.abs(counts / counts.mean() - 1).max() < 0.25


@pytest.mark.parametrize("other", [1, 7, 49])
def test_two_positions_hold_any_two_rows_equally_often(other):
    orders = permutations(50, 30_000)
    pairs = np.bincount(orders[:, 0] * 50 + orders[:, other], minlength=2500).reshape(50, 50)
    assert stats.chisquare(pairs[~np.eye(50, dtype=bool)]).pvalue > 0.001


def test_batches_of_a_client_sorted_by_label_are_mixed_as_by_chance():
    labels = np.arange(6400) < 3200
    counts = labels[permutations(6400, 40)].reshape(-1, 64).sum(1)
    assert counts.var() == pytest.approx(stats.hypergeom(6400, 3200, 64).var(), rel=0.08)
