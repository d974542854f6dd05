"""Inputs on which other libraries' splits go wrong: 60,000 rows of 10 labels."""

import numpy as np
import pytest
from scipy import stats

from fedpipe import partition
from fedpipe.partition.min_size import top_up_rows
from fedpipe.randomness import seeded_rng
from fedpipe.store.ragged import Ragged
from tests.partition.support import SETTINGS, SORTED, label_counts, label_shares, lists, split


@pytest.mark.parametrize("sizes", ["free", "capped", "equal"])
@pytest.mark.parametrize("alpha", [0.1, 0.01, 0.0001])
def test_small_alpha_leaves_no_client_empty_and_stays_skewed(alpha, sizes):
    result = partition.dirichlet(SORTED, 1000, alpha, sizes=sizes)
    assert min(map(len, result)) >= 1
    assert (np.sort(result.values) == np.arange(60_000)).all()
    assert (result.moved > 0) == (sizes != "equal")
    assert label_shares(SORTED, result).max(1).mean() > (0.6 if alpha == 0.1 else 0.9)


@pytest.mark.parametrize("alpha", [0.1, 0.01, 0.0001])
def test_topping_up_moves_the_fewest_rows_counts_them_and_keeps_the_skew(alpha):
    rng = np.random.default_rng(0)
    draws = [rng.choice(1000, 6000, p=rng.dirichlet([alpha] * 1000)) for _ in range(10)]
    owners = np.concatenate(draws)
    drawn = Ragged.from_lists([np.flatnonzero(owners == client) for client in range(1000)])
    topped_up = top_up_rows(drawn, SORTED, 10, seeded_rng(0, "test"))

    now = np.empty(60_000, int)
    now[topped_up.values] = topped_up.owners
    assert topped_up.moved == (now != owners).sum() == np.maximum(10 - drawn.sizes, 0).sum()
    assert topped_up.sizes.min() == 10
    before = label_shares(SORTED, [rows for rows in drawn if len(rows)]).max(1).mean()
    assert label_shares(SORTED, topped_up).max(1).mean() > before - 0.02


@pytest.mark.parametrize("clients", [100, 1000])
def test_with_equal_sizes_the_skew_does_not_depend_on_the_client_index(clients):
    seeds = range(3000 // clients)
    draws = (partition.dirichlet(SORTED, clients, 0.01, sizes="equal", seed=s) for s in seeds)
    purity = np.mean([label_shares(SORTED, result).max(1) for result in draws], 0)
    tenths = purity.reshape(10, -1).mean(1)
    ideal = np.random.default_rng(0).dirichlet([0.01] * 10, 20_000).max(1).mean()
    assert purity.mean() == pytest.approx(ideal, abs=0.04)
    assert tenths.tolist() == pytest.approx([purity.mean()] * 10, abs=0.025)
    assert abs(stats.spearmanr(np.arange(clients), purity).statistic) < 3 / clients**0.5


@pytest.mark.parametrize("sizes", ["free", "capped", "equal"])
@pytest.mark.parametrize("clients", [10, 1000])
def test_alpha_100_is_close_to_iid(sizes, clients):
    result = partition.dirichlet(SORTED, clients, 100, sizes=sizes)
    assert np.abs(label_shares(SORTED, result) - 0.1).sum(1).mean() / 2 < 0.06
    assert result.sizes.min() > 0.75 * result.sizes.mean()


def test_iid_mixes_a_file_that_is_sorted_by_label():
    counts = label_counts(SORTED, partition.iid(SORTED, 10))
    assert 0.001 < stats.chi2_contingency(counts).pvalue < 0.999


@pytest.mark.parametrize("name", SETTINGS)
def test_another_seed_is_another_split(name):
    first, second = (map(set, lists(split(name, SORTED[::20], 10, seed=seed))) for seed in (0, 1))
    assert sum(a != b for a, b in zip(first, second, strict=True)) >= 8


@pytest.mark.parametrize("name", SETTINGS)
def test_a_clients_test_rows_have_its_training_label_distribution(name):
    result, test_labels = split(name, SORTED, 20), np.arange(10_000) % 10
    tested = label_counts(test_labels, partition.matching_test_sets(SORTED, result, test_labels))
    assert np.abs(tested - label_counts(SORTED, result) / 6).max() < 1
