"""`normalize_by: client` and `loss: bce`, on the shipped heart data and against plain loops."""

import csv

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

import fedpipe
from fedpipe.data.client_scaled import scaled_by_client
from fedpipe.errors import FedpipeError
from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.config.file import read_config_file
from tests.samples import ROOT
from tests.tasks import task_split
from tests.training.support import train


@pytest.fixture(scope="module")
def heart(tmp_path_factory):
    config = read_config_file(ROOT / "config/flamby-heart.yaml")
    config["experiments"][0]["seed"] = 0
    config |= {"results": str(tmp_path_factory.mktemp("heart")), "offline": True}
    return fedpipe.load(*fedpipe.build_splits(config))


def patients(part):
    """Return the features, labels and hospitals of a shipped file."""
    with (ROOT / f"fedpipe/demo/heart/{part}.csv").open() as file:
        rows = list(csv.DictReader(file))
    levels = {"cp": "1234", "restecg": "012"}
    x = [
        [
            number
            for name in list(row)[:-2]
            for number in (
                [row[name] == v for v in levels[name]] if name in levels else [row[name]]
            )
        ]
        for row in rows
    ]
    labels, sites = ([row[name] for row in rows] for name in ("disease", "site"))
    return np.vectorize(float)(np.array(x, object)), np.array(labels, float), np.array(sites)


def scaled(x, by):
    return (x - by.mean(0)) / np.where(np.ptp(by, axis=0) > 0, by.std(0), 1)


@pytest.mark.parametrize("engine", ["sequential", "stacked"])
def test_hospitals_train_and_are_scored_as_in_a_plain_loop(heart, engine):
    (x, y, sites), (x_test, y_test, test_sites) = patients("train"), patients("test")
    assert (len(y), len(y_test), heart.num_clients) == (486, 254, 4)
    model, w = nn.Linear(15, 1), np.linspace(-0.3, 0.3, 16)
    nn.utils.vector_to_parameters(torch.tensor(w).float(), model.parameters())
    flags = {"loss": "bce", "normalize_by": "client", "batch_size": "full", "local_steps": 3}
    result = train(heart, model=model, lr=0.5, engine=engine, **flags)

    for _ in range(2):
        average = 0
        for site in np.unique(sites):
            own, local = sites == site, w
            z = np.column_stack([scaled(x[own], x[own]), np.ones(own.sum())])
            for _ in range(3):
                local = local - 0.5 * z.T @ (1 / (1 + np.exp(-z @ local)) - y[own]) / own.sum()
            average += own.mean() * local
        w = average
    found = nn.utils.parameters_to_vector(result.model.parameters()).detach()
    np.testing.assert_allclose(found, w, atol=1e-5)

    last, logits = result.metrics[-1], scaled(x_test, x) @ w[:-1] + w[-1]
    assert last["test_accuracy"] == pytest.approx(((logits > 0) == y_test).mean())
    assert last["test_auc"] == pytest.approx(roc_auc_score(y_test, logits), abs=1e-3)
    assert last["test_loss"] == pytest.approx((np.logaddexp(0, logits) - y_test * logits).mean())
    for site, client in zip(np.unique(sites), result.clients, strict=True):
        logits = scaled(x_test[test_sites == site], x[sites == site]) @ w[:-1] + w[-1]
        right = (logits > 0) == y_test[test_sites == site]
        assert client["test_accuracy"] == pytest.approx(right.mean())


def test_the_ready_config_trains_and_its_fedadam_reaches_flambys_figures(heart):
    [experiment] = check_config(read_config_file(ROOT / "config/flamby-heart.yaml")).experiments
    *others, fedadam = experiment.runs
    assert (len(experiment.splits), len(others)) == (5, 4)
    for flags in others:
        assert train(heart, **flags | {"rounds": 1}).metrics[0]["test_samples"] == 254
    last = train(heart, **fedadam).metrics[-1]
    found = last["test_accuracy"], last["client_accuracy_mean"]
    assert found == pytest.approx((0.779, 0.726), abs=0.03)  # twice their deviation


def test_the_built_in_model_has_one_logit_and_no_scales_of_all_clients(heart):
    result = train(heart, model="linear", loss="bce", normalize_by="client", algorithm="local")
    scales, layer = result.model
    assert layer.weight.shape == (1, 15) and not scales.mean.any() and (scales.std == 1).all()
    (x, _, sites), (x_test, y_test, test_sites) = patients("train"), patients("test")
    rows = torch.tensor(scaled(x_test[test_sites == "va"], x[sites == "va"])).float()
    right = (result.personal_model(3)(rows)[:, 0] > 0).numpy() == y_test[test_sites == "va"]
    assert result.clients[3]["personal_accuracy"] == pytest.approx(right.mean())


def test_noise_validation_rows_and_the_servers_rows_are_scaled_by_their_holders(tmp_path):
    fed = fedpipe.load(task_split(tmp_path, "classification", feature_noise=3, server_rows=20))
    ours, split = scaled_by_client(fed), fed.split

    def seen(fed, rows):
        return fed.gatherer("train")(rows)[0].double().numpy()

    for rows in (*split.train, split.server):
        own = seen(fed, rows)
        np.testing.assert_allclose(seen(ours, rows), scaled(own, own), atol=1e-5)
    val, everyone = seen(fed, split.val), seen(fed, split.train.values)
    np.testing.assert_allclose(seen(ours, split.val), scaled(val, everyone), atol=1e-5)
    by_client = np.array([scaled(val, seen(fed, rows)) for rows in split.train])
    matches = np.isclose(by_client, seen(ours.as_clients, split.val), atol=1e-5).all(2)
    assert (matches.sum(0) == 1).all() and matches.any(1).all()


@pytest.mark.parametrize(
    "kind, flags, message",
    [
        ("images", {"normalize_by": "client"}, "standardises features, and this dataset holds im"),
        ("features", {"loss": "bce"}, "bce is for two classes, and this dataset has 3"),
        ("heart", {"normalize_by": "client", "no_normalize": True}, "`normalize_by` has no effect"),
        ("heart", {"normalize_by": "client", "algorithm": "fed3r"}, "`normalize_by: client` does"),
        ("heart", {"loss": "bce", "algorithm": "fedlc"}, "fedlc needs a score for each class"),
        ("heart", {"loss": "bce", "model": nn.Linear(15, 2)}, r"shaped \(2, 1\), not \(2, 2\)"),
        (
            "features",
            {"normalize_by": "client", "model": nn.Linear(6, 3), "dp_clip": 1, "dp_noise": 1},
            "would scale the features by the means",
        ),
    ],
)
def test_what_cannot_take_effect_is_refused(heart, tiny, kind, flags, message):
    with pytest.raises(FedpipeError, match=message):
        train(heart if kind == "heart" else tiny(kind), **flags)
