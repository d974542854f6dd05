"""The measures of skew, and the search for the setting that reaches a target skew."""

import numpy as np
import pytest
from scipy.spatial import distance

from fedpipe import partition
from fedpipe.errors import FedpipeError
from tests.partition.support import label_counts, label_shares, numbered, split_of, write_parts

LABELS = np.random.RandomState(0).choice(6, 9000, p=[0.4, 0.3, 0.15, 0.1, 0.04, 0.01])


def hellinger(labels, clients):
    overall = np.bincount(labels) / len(labels)
    return (
        np.mean([distance.euclidean(m**0.5, overall**0.5) for m in label_shares(labels, clients)])
        / 2**0.5
    )


@pytest.mark.parametrize("alpha", [0.01, 1, 100])
def test_measures_equal_their_textbook_forms(alpha):
    result = partition.dirichlet(LABELS, 30, alpha)
    overall, sizes = np.bincount(LABELS) / len(LABELS), result.sizes
    js = [distance.jensenshannon(mix, overall, base=2) for mix in label_shares(LABELS, result)]
    wanted = {
        "hellinger": hellinger(LABELS, result),
        "jensen_shannon": np.mean(js),
        "labels_per_client": np.count_nonzero(label_counts(LABELS, result)) / 30,
        "size_gini": np.abs(sizes[:, None] - sizes).mean() / (2 * sizes.mean()),
        "size_min": min(sizes),
        "size_max": max(sizes),
    }
    measured = partition.skew(LABELS, [rows.tolist() for rows in result])
    assert {key: measured[key] for key in wanted} == pytest.approx(wanted, abs=1e-6)


def test_the_iid_value_is_what_shuffling_gives_at_the_same_sizes():
    result, rng = partition.dirichlet(LABELS, 200, 0.2), np.random.RandomState(1)
    shuffled = np.mean([hellinger(rng.permutation(LABELS), result) for _ in range(10)])
    assert partition.skew(LABELS, result)["iid_hellinger"] == pytest.approx(shuffled, rel=0.05)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("skew")
    write_parts(folder, train=numbered(12_000, 11), test=numbered(100, 11))
    return folder


@pytest.mark.parametrize("target", [0.2, 0.45, 0.6, 0.75])
@pytest.mark.parametrize("clients", [10, 100])
@pytest.mark.parametrize(
    "keys",
    [
        {"partition": "heterogeneity"},
        *({"partition": "dirichlet", "sizes": sizes} for sizes in ("free", "capped", "equal")),
    ],
    ids=lambda keys: keys.get("sizes", "heterogeneity"),
)
def test_a_target_is_reached_and_the_value_found_gives_the_same_split(
    folder, keys, clients, target
):
    split = split_of(folder, **keys, clients=clients, target_hellinger=target)
    assert hellinger(numbered(12_000, 11).labels, split.train) == pytest.approx(target, abs=0.01)
    assert split_of(folder, **keys, clients=clients, **split.info["found"]).digest == split.digest


@pytest.mark.parametrize("target", [0.01, 0.99])
def test_a_target_out_of_reach_names_the_range(folder, target):
    least, most = (
        split_of(folder, clients=50, heterogeneity=end).info["skew"]["hellinger"] for end in (0, 1)
    )
    with pytest.raises(FedpipeError, match="out of reach") as error:
        split_of(folder, clients=50, target_hellinger=target)
    reported = error.value.args[0].split("gives ")[1].split(". ")[0].split(" to ")
    assert list(map(float, reported)) == pytest.approx([least, most], abs=0.01)


def test_a_target_beside_the_key_that_it_replaces_is_refused(folder):
    with pytest.raises(FedpipeError, match="takes the place of `alpha`"):
        split_of(folder, partition="dirichlet", clients=5, alpha=1, target_hellinger=0.5)
