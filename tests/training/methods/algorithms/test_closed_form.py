"""Fed3R and FedNCM, against scikit-learn and numpy."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

import fedpipe
from fedpipe.errors import FedpipeError
from fedpipe.pipeline.config.experiments import read_experiment
from tests.tiny import tiny_split
from tests.training.support import feature_split, train


def head(result):
    layer = result.model[-1]
    return torch.cat([layer.weight, layer.bias[:, None]], 1).detach().numpy()


def ridge(z, labels, lam=0.01):
    z = np.c_[z.astype(float), np.ones(len(z))]
    weights = Ridge(lam, fit_intercept=False).fit(z, np.eye(labels.max() + 1)[labels]).coef_
    return weights / np.linalg.norm(weights[:, :-1], axis=1, keepdims=True)


def class_means(z, labels):
    means = np.stack([z[labels == label].mean(0, float) for label in range(labels.max() + 1)])
    return np.c_[means / np.linalg.norm(means, axis=1, keepdims=True), np.zeros(len(means))]


@pytest.mark.parametrize("algorithm, expected", [("fed3r", ridge), ("fedncm", class_means)])
def test_every_split_gives_the_head_of_all_rows(tmp_path, algorithm, expected):
    rng = np.random.default_rng(0)
    labels = np.sort(rng.integers(4, size=3000))
    # Far from the origin, where sums in float32 would lose the answer.
    z = (300 + rng.normal(size=(3000, 5)) + np.eye(5)[labels]).astype(np.float32)
    cases = {
        (3000,): {},
        (2, 0, 998, 2000): {"engine": "sequential", "seed": 3, "deterministic": True},
        (30,) * 100: {"clients_per_round": 5, "rounds": 7, "server_opt": "adam", "lr": 9},
    }
    for number, (sizes, flags) in enumerate(cases.items()):
        split = feature_split(tmp_path / str(number), z, labels, sizes)
        result = train(split, algorithm=algorithm, **flags)
        np.testing.assert_allclose(head(result), expected(z, labels), atol=1e-5, rtol=1e-5)
        numbers = 6 * 6 + 6 * 4 if algorithm == "fed3r" else 5 * 4
        [line] = result.metrics
        assert line["bytes_up"] == 8 * numbers * np.count_nonzero(sizes)


def test_pairs_are_classified_from_their_four_parts_without_the_validation_rows(tmp_path):
    fed = fedpipe.load(tiny_split(tmp_path, "features", pairs=True))
    part, rows = fed.data.parts["train"], fed.split.train.values
    u, v = np.split(part.features[rows], 2, axis=1)
    expected = ridge(np.c_[u, v, abs(u - v), u * v], part.labels[rows], lam=3)
    result = train(fed, algorithm="fed3r", algorithm_args={"lam": 3})
    np.testing.assert_allclose(head(result), expected, atol=1e-5)
    assert train(fed, model="mlp").model[2].in_features == 12


def test_a_class_without_rows_has_no_weights(tmp_path):
    split = feature_split(tmp_path, np.eye(4, dtype=np.float32), np.array([0, 0, 2, 2]), [2, 2])
    for algorithm in ("fed3r", "fedncm"):
        assert head(train(split, algorithm=algorithm)).any(1).tolist() == [True, False, True]


def test_a_sweep_runs_each_head_once():
    swept = {"algorithm": ["fed3r", "fedavg"], "lr": [0.1, 1], "model": "mlp", "rounds": 50}
    runs = read_experiment({"dataset": "MNIST", "clients": 2, "train": swept}).runs
    found = [(run["algorithm"], run["model"], run["rounds"]) for run in runs]
    assert found == [("fed3r", "linear", 1), *[("fedavg", "mlp", 50)] * 2]


@pytest.mark.parametrize(
    "flags, message",
    [
        ({"model": "mlp"}, "`model` must be linear"),
        ({"model": torch.nn.Linear(6, 3)}, "`model` must be linear"),
        ({"dp_clip": 1, "dp_noise": 1}, "bypass the clipping"),
        ({"compress": "qsgd"}, "never change their models"),
    ],
)
def test_what_the_sums_would_ignore_is_refused(tiny, flags, message):
    with pytest.raises(FedpipeError, match=message):
        train(tiny("features"), algorithm="fed3r", **flags)
