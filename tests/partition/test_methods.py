"""Each partition gives the distribution that it promises."""

import json

import numpy as np
import pytest
from scipy import stats

from fedpipe import partition
from fedpipe.errors import FedpipeError
from tests import samples
from tests.partition.support import SORTED, label_counts, label_shares, lists


def test_full_heterogeneity_assigns_labels_in_order():
    eight = label_counts(SORTED, partition.heterogeneity(SORTED, 8, 1))
    assert eight[:2, :3].tolist() == [[6000, 1500, 0], [0, 4500, 3000]]
    assert (label_counts(SORTED, partition.heterogeneity(SORTED, 10, 1)) == 6000 * np.eye(10)).all()


def test_heterogeneity_agrees_with_the_reference_within_sampling_noise():
    runs = json.loads(samples.expected("heterogeneity_histograms.json").read_text())["runs"]
    labels = np.random.RandomState(0).permutation(SORTED)
    assert runs
    for run in runs:
        clients, share = run["clients"], run["heterogeneity"]
        ours = label_counts(labels, partition.heterogeneity(labels, clients, share))
        # Only the iid pool is random, and both implementations draw it.
        deviation = (2 * (1 - share) * 6000 / clients) ** 0.5
        assert np.abs(ours - run["histograms"]).max() <= 4 * deviation
        assert (ours - run["histograms"]).std() <= 1.2 * deviation


@pytest.mark.parametrize("share", [0, 0.33, 0.9, 1])
@pytest.mark.parametrize("rows", [7, 13, 100, 104])
def test_drop_remainder_makes_clients_equal_and_drops_no_more(rows, share):
    result = partition.heterogeneity(np.arange(rows) % 3, 7, share, drop_remainder=True)
    assert result.sizes.tolist() == [rows // 7] * 7
    assert len(set(result.values)) == rows // 7 * 7


def test_users_are_sorted_by_mean_label_or_with_more_classes_by_most_common_label():
    users = np.repeat(list("abcd"), 4)
    two = [1, 1, 1, 0, 0, 0, 0, 0, 1, 1, 1, 1, 0, 0, 0, 1]
    result = partition.heterogeneity(two, 4, 1, users=users)
    assert [set(users[rows]) for rows in result] == [{"b"}, {"d"}, {"a"}, {"c"}]
    four = [0, 0, 0, 3, 3, 3, 0, 1, 1, 1, 3, 0, 2, 2, 3, 0]
    result = partition.heterogeneity(four, 4, 1, users=users)
    assert [set(users[rows]) for rows in result] == [{"a"}, {"c"}, {"d"}, {"b"}]


def test_min_size_moves_whole_users():
    users = np.repeat(np.arange(8), [1, 1, 1, 1, 9, 9, 9, 9])
    result = partition.heterogeneity(users >= 4, 2, 1, users=users, min_size=10)
    assert (result.sizes.tolist(), result.moved) == ([13, 27], 9)
    assert not set(users[result[0]]) & set(users[result[1]])
    with pytest.raises(FedpipeError, match="8 users are too few for 9 clients"):
        partition.iid(users, 9, users=users)


@pytest.mark.parametrize("alpha", [0.5, 5])
def test_free_shares_of_a_label_are_dirichlet(alpha):
    labels = np.repeat(np.arange(200), 1000)
    shares = label_counts(labels, partition.dirichlet(labels, 4, alpha)) / 1000
    for client in shares[[0, -1]]:
        assert stats.kstest(client, stats.beta(alpha, 3 * alpha).cdf).pvalue > 0.001


def test_a_capped_client_that_is_full_gets_no_later_label():
    counts = label_counts(SORTED, partition.dirichlet(SORTED, 10, 0.3, sizes="capped"))
    full_before = (counts.cumsum(1) - counts) >= 6000
    assert full_before.any()
    assert not counts[full_before].any()


@pytest.mark.parametrize("alpha", [0.01, 0.1, 1, 10])
def test_equal_clients_have_dirichlet_label_distributions(alpha):
    result = partition.dirichlet(SORTED, 300, alpha, sizes="equal")
    assert result.sizes.tolist() == [200] * 300
    variance = 0.1 * 0.9 / (10 * alpha + 1)
    assert label_shares(SORTED, result).var() == pytest.approx(variance, rel=0.08)


@pytest.mark.parametrize(("clients", "each"), [(10, 1), (10, 2), (25, 3), (5, 2), (4, 3), (1, 10)])
def test_labels_are_owned_and_divided_evenly(clients, each):
    counts = label_counts(SORTED, partition.labels(SORTED, clients, each))
    assert (np.count_nonzero(counts, 1) == each).all()
    assert all(counts[client, client % 10] for client in range(clients))
    assert all(np.ptp(column[column > 0]) <= 1 for column in counts.T)


def test_labels_that_cannot_all_be_owned_are_refused():
    with pytest.raises(FedpipeError, match="`labels_per_client` to 4"):
        partition.labels(SORTED, 3, 3)
    with pytest.raises(FedpipeError, match="the data has 10 labels"):
        partition.labels(SORTED, 3, 11)


def test_shards_match_mcmahan_et_al():
    labels = np.random.RandomState(0).permutation(SORTED)
    counts = label_counts(labels, partition.shards(labels, 100, 2))
    assert (counts.sum(1) == 600).all()
    assert set(counts.ravel()) == {0, 300, 600}
    assert (np.count_nonzero(counts, 1) == 2).sum() > 80


@pytest.mark.parametrize(
    ("sizes", "weights"),
    [
        ("linear", [1, 2, 3, 4]),
        ("square", [1, 4, 9, 16]),
        ("exponential", np.exp([1, 2, 3, 4])),
        ([0.5, 0.1, 0.15, 0.25], [50, 10, 15, 25]),
    ],
)
def test_sizes_follow_client_sizes_and_labels_stay_iid(sizes, weights):
    result = partition.quantity(SORTED, 4, client_sizes=sizes)
    assert np.abs(result.sizes - 60_000 * np.divide(weights, sum(weights))).max() <= 1
    assert stats.chi2_contingency(label_counts(SORTED, result)).pvalue > 0.001


def test_random_sizes_follow_their_distribution():
    rows = np.zeros(400_000, int)
    logs = np.log(partition.quantity(rows, 500, client_sizes="lognormal", size_sigma=0.7).sizes)
    assert stats.kstest(logs - logs.mean(), stats.norm(scale=0.7).cdf).pvalue > 0.001
    shares = partition.quantity(rows, 500, 2).sizes / len(rows)
    assert stats.kstest(shares, stats.beta(2, 2 * 499).cdf).pvalue > 0.001


def test_listed_sizes_are_exact():
    assert partition.quantity(SORTED, client_sizes=[5, 300, 20]).sizes.tolist() == [5, 300, 20]
    with pytest.raises(FedpipeError, match="add up to 60,001"):
        partition.quantity(SORTED, client_sizes=[1, 60_000])
    with pytest.raises(FedpipeError, match=r"add up to 0\.7"):
        partition.quantity(SORTED, client_sizes=[0.5, 0.2])


def test_natural_clients_are_users_or_groups_of_users():
    users = ["bob", "ann", "cy", "bob", "ann", "bob", "di"]
    assert lists(partition.natural(users)) == [[1, 4], [0, 3, 5], [2], [6]]
    assert lists(partition.natural(users, min_size=2)) == [[1, 4], [0, 3, 5]]
    groups = [{users[row] for row in rows} for rows in partition.natural(users, 2)]
    assert sorted(map(len, groups)) == [2, 2]
    assert groups[0] | groups[1] == set(users)
