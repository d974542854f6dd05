"""`skew_by`, and the splits of regression and multi-label data."""

import numpy as np
import pytest
from scipy.spatial.distance import euclidean
from sklearn.metrics import adjusted_rand_score

from fedpipe.errors import FedpipeError
from fedpipe.partition.settings import resolve_settings
from fedpipe.partition.strata import find_strata
from fedpipe.pipeline.stages.split import split_job
from fedpipe.report.verify import check_split
from fedpipe.store.data import DataFile, Part, write_data
from tests.partition.support import SETTINGS, label_shares, split_of, write_parts
from tests.tasks import write_task


def hellinger(labels, clients):
    overall = np.bincount(labels[clients.values]) / len(clients.values)
    distances = [euclidean(own**0.5, overall**0.5) for own in label_shares(labels, clients)]
    return pytest.approx(np.mean(distances) / 2**0.5, abs=1e-5)


def strata_for(folder, task, train, test):
    parts = {
        name: Part(np.array(rows), features=np.zeros((len(rows), 1)))
        for name, rows in (("train", train), ("test", test))
    }
    write_data(
        folder / "data.h5", parts, list("abc")[: len(train[0])], params={}, info={}, task=task
    )
    strata = find_strata(DataFile(folder / "data.h5"))
    return [[strata.names[k] for k in strata.rows[name]] for name in parts]


@pytest.mark.parametrize(
    ("skew_by", "target", "bins"), [("label", 0, 10), ("Quantiles:4", 0, 4), ("y1", 1, 10)]
)
def test_a_regression_is_skewed_by_quantile_bins(tmp_path, skew_by, target, bins):
    parts = write_task(tmp_path, "regression")
    split = split_of(tmp_path, heterogeneity=1, clients=bins, skew_by=skew_by)
    train, test = (parts[name].labels[:, target] for name in ("train", "test"))
    expected = np.sort(train).reshape(bins, -1)
    np.testing.assert_array_equal([np.sort(train[rows]) for rows in split.train], expected)
    assert all(test[split.test[c]].max() <= expected[c, -1] for c in range(bins - 1))
    assert all(test[split.test[c + 1]].min() > expected[c, -1] for c in range(bins - 1))
    assert split.info["skew"]["hellinger"] == hellinger(
        train.argsort().argsort() * bins // 240, split.train
    )


@pytest.mark.parametrize(("common", "rare"), [(0.0, 5.0), (5.0, 0.0), (5.0, 5.0)])
def test_a_value_that_most_rows_have_is_one_bin(tmp_path, common, rare):
    train, _ = strata_for(tmp_path, "regression", [[common]] * 39 + [[rare]], [[9.0]])
    assert train == [f"{common:g}"] * 39 + [f"{rare:g}"]


def test_a_multi_label_row_counts_under_its_rarest_label(tmp_path):
    train = [[1, 0, 0], [1, 1, 0], [1, 0, 0], [0, 0, 0]]
    found = strata_for(tmp_path, "multilabel", train, [[1, 1, 1], [0, 0, 1]])
    assert found == [["a", "b", "a", "(no label)"], ["b", "c"]]


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_every_partition_accounts_for_every_row(tmp_path, task):
    write_task(tmp_path, task)
    for name, keys in SETTINGS.items():
        split = split_of(tmp_path, name, clients=5, val_ratio=0.1, **keys)
        check_split(split)
        assert (len(split.train.values), len(split.val), len(split.test.values)) == (216, 24, 90)


def test_a_column_takes_the_labels_place(tmp_path):
    parts = write_task(tmp_path, "classification")
    split = split_of(tmp_path, partition="labels", labels_per_client=1, clients=3, skew_by="region")
    for name in parts:
        regions = [set(parts[name].groups[rows, 0]) for rows in getattr(split, name)]
        assert regions == [{0}, {1}, {2}]
    skew = split.info["skew"]
    assert skew["hellinger"] == hellinger(parts["train"].groups[:, 0], split.train)
    assert skew["label_hellinger"] == hellinger(parts["train"].labels, split.train)


def test_clusters_are_the_blobs_in_both_parts(tmp_path):
    rng = np.random.RandomState(0)
    blobs, centres = rng.randint(5, size=400), rng.normal(size=(5, 8)) * 10 + 1e4
    x = centres[blobs] + rng.normal(size=(400, 8))
    labels = np.arange(400) % 2
    train, test = (Part(labels[rows], features=x[rows]) for rows in (slice(300), slice(300, None)))
    write_parts(tmp_path, train=train, test=test)
    split = split_of(
        tmp_path, partition="labels", labels_per_client=1, clients=5, skew_by="clusters:5"
    )
    rows = np.append(split.train.values, 300 + split.test.values)
    assert adjusted_rand_score(blobs[rows], np.append(split.train.owners, split.test.owners)) == 1


@pytest.mark.parametrize(
    ("kind", "keys", "message"),
    [
        ("features", {"skew_by": "regoin"}, "`groups`.*Did you mean 'Region'"),
        ("features", {"skew_by": "clusters:1"}, "`skew_by`.*at least 2"),
        ("features", {"skew_by": "clusters:241"}, "only 240 different rows"),
        ("features", {"skew_by": "quantiles:3"}, "task is classification"),
        ("ids", {"skew_by": "clusters:2"}, "`encoder`"),
        ("features", {"rotation": 10}, "`rotation` turns images"),
    ],
)
def test_refusals(tmp_path, kind, keys, message):
    write_task(tmp_path, "classification", kind)
    with pytest.raises(FedpipeError, match=message):
        split_of(tmp_path, clients=2, **keys)


def test_the_defaults_change_no_folder_and_no_param(tmp_path):
    plain, spelt_out = (
        split_job(tmp_path, "own", resolve_settings({"clients": 2, **keys}))
        for keys in ({}, {"skew_by": "Label", "rotation": 0})
    )
    assert (plain.output, plain.params) == (spelt_out.output, spelt_out.params)
    assert not plain.params.keys() & {"skew_by", "rotation"}
