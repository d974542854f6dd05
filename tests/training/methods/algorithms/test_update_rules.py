"""Each algorithm's result, against reference iterates and against a plain loop."""

import json

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector

import fedpipe
from fedpipe.training import Algorithm, Direction
from tests.samples import expected
from tests.training.methods.algorithms.textbook import reference_parameters
from tests.training.support import (
    assert_same_model,
    feature_split,
    final_iterate,
    quadratic_split,
    train,
)

ENGINES = pytest.mark.parametrize("engine", ["sequential", "stacked"])
COHORTS = [[0, 1, 2], [1, 3], [0, 1, 2, 3], [2]]


def small_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 3))


@ENGINES
def test_final_iterates_are_the_references(tmp_path, engine):
    reference = json.loads(expected("update_rules.json").read_text())
    split = quadratic_split(tmp_path, reference)
    found = [final_iterate(split, reference, case, engine) for case in reference["cases"]]
    np.testing.assert_allclose(found, [case["x_final"] for case in reference["cases"]], atol=1e-8)


@ENGINES
@pytest.mark.parametrize(
    "algorithm, flags",
    [
        ("fedavg", {}),
        ("fedavg", {"momentum": 0.9, "clip": 0.05, "weighting": "uniform"}),
        ("fedavg", {"server_momentum": 0.5, "server_lr": 0.7}),
        ("fedavg", {"server_opt": "adam"}),
        ("fedavg", {"server_opt": "yogi"}),
        ("fedprox", {"prox_mu": 0.7, "momentum": 0.5}),
        ("scaffold", {"momentum": 0.9}),
        ("scaffold", {"momentum": 0.5, "clip": 0.05}),
        ("fednova", {}),
        ("fednova", {"momentum": 0.9}),
        ("episode", {"clip": 0.05}),
        ("episodepp", {"clip": 0.04}),
        ("minibatch", {}),
        ("scaffold", {"weighting": "uniform"}),
        ("fedavg", {"server_opt": "adam", "server_opt_args": {"beta1": 0.5, "tau": 0.1}}),
        ("fedavg", {"server_opt": "yogi", "server_opt_args": {"beta2": 0.3}}),
    ],
    ids=str,
)
def test_unequal_clients_match_a_plain_loop(tiny, engine, algorithm, flags):
    fed, model = fedpipe.load(tiny("features")), small_model()
    flags = {"algorithm": algorithm, "lr": 0.1, "weight_decay": 0.01, **flags}
    result = train(
        fed, model=model, cohorts=COHORTS, rounds=4, local_epochs=2, engine=engine, **flags
    )
    found = parameters_to_vector(result.model.parameters())
    torch.testing.assert_close(
        found, reference_parameters(fed, model, COHORTS, **flags), atol=1e-5, rtol=1e-4
    )


@ENGINES
def test_a_users_algorithm_and_mean_loss(tiny, engine):
    class Doubled(Algorithm):
        def direction(self, d, y, given):
            return Direction(2 * d)

    flags = {"model": small_model(), "engine": engine}
    own = train(tiny("features"), algorithm=Doubled(), loss=nn.CrossEntropyLoss(), lr=0.1, **flags)
    plain = train(tiny("features"), lr=0.2, **flags)
    assert_same_model(own.model, plain.model)
    assert own.metrics[-1]["test_loss"] == pytest.approx(plain.metrics[-1]["test_loss"], rel=1e-5)


@ENGINES
def test_clients_without_rows_count_for_nothing(tmp_path, engine):
    rng = np.random.RandomState(0)
    split = feature_split(tmp_path, rng.normal(size=(9, 6)), np.arange(9) % 3, [5, 0, 4])
    flags = {
        "algorithm": "scaffold",
        "init_corrections": True,
        "weighting": "uniform",
        "engine": engine,
    }
    some = train(split, cohorts=[[0, 1, 2], [1]], **flags)
    assert_same_model(some.model, train(split, cohorts=[[0, 2]], rounds=1, **flags).model, 0)
    assert some.metrics[1]["train_loss"] is None
