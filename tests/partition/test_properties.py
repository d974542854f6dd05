"""What holds for every partition, on any labels."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fedpipe import partition
from fedpipe.errors import FedpipeError
from fedpipe.partition.arrays import order_by
from fedpipe.randomness import seeded_rng
from tests.partition.support import SETTINGS, label_counts, lists, split

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)
every_setting = pytest.mark.parametrize("name", SETTINGS)


@st.composite
def problems(draw):
    """Draw labels, from balanced to very imbalanced, with many or no rows beyond `min_size`."""
    rng = np.random.RandomState(draw(st.integers(0, 2**31)))
    clients, min_size = draw(st.integers(1, 40)), draw(st.integers(1, 5))
    rows = clients * min_size + draw(st.sampled_from([0, 1, 7, 300]))
    classes = draw(st.sampled_from([1, 2, 3, 10, 300]))
    shares = rng.dirichlet(np.full(classes, draw(st.sampled_from([0.1, 10]))))
    return rng.choice(classes, rows, p=shares), clients, min_size


@every_setting
@quick
@given(problems(), st.integers(0, 2**62))
def test_disjoint_complete_repeatable_and_large_enough(name, problem, seed):
    labels, clients, min_size = problem
    assume(name != "labels" or 2 <= len(set(labels)) <= 2 * clients)
    assume(name != "shards" or len(labels) >= 2 * clients)
    result = split(name, labels, clients, seed=seed, min_size=min_size)

    assert len(result) == clients
    assert sorted(np.concatenate(list(result))) == list(range(len(labels)))
    assert min(map(len, result)) >= min_size
    assert lists(result) == lists(split(name, labels, clients, seed=seed, min_size=min_size))
    if name in ("iid", "heterogeneity", "equal", "equal-tiny"):
        assert np.ptp(result.sizes) <= 1

    test_labels = np.tile(labels[::2], 3)
    tests = partition.matching_test_sets(labels, result, test_labels, seed=seed)
    assert sorted(tests.values) == list(range(len(test_labels)))
    trained = label_counts(labels, result)
    tested = np.array([np.bincount(test_labels[r], minlength=trained.shape[1]) for r in tests])
    expected = trained * tested.sum(0) / np.maximum(trained.sum(0), 1)
    assert np.abs(tested - expected).max() < 1


@quick
@given(st.integers(0, 2**31), st.integers(1, 12), st.floats(0, 1), st.sampled_from([2, 5]))
def test_users_stay_whole(seed, clients, share, classes):
    rng = np.random.RandomState(seed)
    users = np.repeat(np.arange(30), rng.geometric(0.2, 30))
    users, labels = rng.permutation(users), rng.randint(classes, size=len(users))
    result = partition.heterogeneity(labels, clients, share, users=users, seed=seed)
    assert sorted(result.values) == list(range(len(labels)))
    counts = [len(set(users[rows])) for rows in result]
    assert sum(counts) == 30
    assert max(counts) - min(counts) <= 1


@every_setting
def test_names_and_plain_lists_split_as_their_numbers_do(name):
    numbers = np.arange(200) * 7 % 3
    wanted = lists(split(name, numbers, 6))
    names = np.array(["cat", "dog", "eel"])[numbers]
    for labels in names, names.tolist(), numbers * 1000 - 1, numbers[:, None].astype(np.uint8):
        assert lists(split(name, labels, 6)) == wanted


@every_setting
def test_too_few_rows_are_refused(name):
    with pytest.raises(FedpipeError, match="19 rows are too few for 4 clients of at least 5"):
        split(name, np.arange(19) % 3, 4, min_size=5)


@pytest.mark.parametrize(
    ("labels", "message"),
    [([], "one value a row"), (np.eye(3), "one value a row"), ([1, np.nan], "NaN, first in row 1")],
)
def test_bad_labels_are_refused(labels, message):
    with pytest.raises(FedpipeError, match=message):
        partition.iid(labels, 1)


@pytest.mark.parametrize("keys", [{"clients": 0}, {"alpha": 0}, {"sizes": "even"}, {"seed": -1}])
def test_bad_arguments_are_named(keys):
    with pytest.raises(FedpipeError, match=f"`{next(iter(keys))}` must be"):
        partition.dirichlet([0, 1] * 5, **{"clients": 2, "alpha": 1} | keys)


def test_order_by_is_a_stable_sort_or_a_fair_shuffle():
    keys = np.random.RandomState(0).randint(2**31, size=100_000) >> np.arange(100_000) % 31
    assert (order_by(keys) == np.argsort(keys, kind="stable")).all()

    triples = np.repeat(np.arange(30_000), 3)
    shuffled = order_by(triples, seeded_rng(0, "test")).reshape(-1, 3)
    assert (shuffled // 3 == triples.reshape(-1, 3)).all()
    counts = np.unique(shuffled % 3, axis=0, return_counts=True)[1]
    assert counts.tolist() == pytest.approx([5000] * 6, rel=0.05)
