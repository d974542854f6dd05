"""The aggregators on given updates, against libraries and against their definitions."""

import math

import byzfl
import numpy as np
import pytest
import scipy.stats
import torch
from geom_median.numpy import compute_geometric_median

from fedpipe.errors import FedpipeError
from fedpipe.training.methods import AGGREGATORS
from tests.training.methods.plain import Net
from tests.training.support import train

BYZFL = 1e-6  # it computes in float32
ROBUST = [
    ("median", {}),
    ("trimmed_mean", {}),
    ("krum", {}),
    ("krum", {"m": 3}),
    ("geometric_median", {}),
    ("centered_clipping", {"tau": 5, "steps": 20}),
]


def updates(n, size=40, seed=0):
    return torch.from_numpy(np.random.RandomState(seed).normal(size=(n, size)))


def aggregator(name, **arguments):
    rule = AGGREGATORS[name](**arguments)
    rule.state = {}
    return lambda deltas, f=0: rule(
        None, deltas.clone(), torch.ones_like(deltas[:, 0]) / len(deltas), f
    )


@pytest.mark.parametrize("n, size", [(1, 3), (2, 3), (9, 40), (10, 40), (10, 60_000)])
def test_order_statistics(n, size):
    deltas, f = updates(n, size), (n - 1) // 3
    np.testing.assert_allclose(aggregator("median")(deltas), np.median(deltas, axis=0))
    trimmed = aggregator("trimmed_mean")(deltas, f)
    np.testing.assert_allclose(trimmed, scipy.stats.trim_mean(deltas.numpy(), (f + 0.01) / n))
    np.testing.assert_allclose(trimmed, byzfl.TrMean(f)(deltas), atol=BYZFL)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("m", [1, 4])
def test_krum(seed, m):
    deltas, n, f = updates(11, 3, seed), 11, 3
    scores = [
        sum(
            sorted(math.dist(one, other) ** 2 for other in deltas if other is not one)[
                1 : n - f - 1
            ]
        )
        for one in deltas
    ]
    found = aggregator("krum", m=m)(deltas, f)
    np.testing.assert_allclose(found, deltas[np.argsort(scores)[:m]].mean(0))
    if m == 1:  # byzfl counts one neighbour more
        np.testing.assert_allclose(found, byzfl.Krum(f + 1)(deltas), atol=BYZFL)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("n, size", [(3, 2), (12, 5), (12, 30_000)])
def test_geometric_median_at_any_scale(n, size, scale):
    deltas = updates(n, size) + 10
    deltas[0] *= 50
    expected = compute_geometric_median(
        list(deltas.numpy()), eps=1e-12, maxiter=3000, ftol=0
    ).median
    found = aggregator("geometric_median")(deltas * scale) / scale
    np.testing.assert_allclose(found, expected, atol=1e-5)
    single = aggregator("geometric_median")((deltas * scale).float()) / scale
    np.testing.assert_allclose(single, expected, atol=2e-3)


def test_the_geometric_median_may_be_one_of_the_updates():
    deltas = torch.tensor([[0.0, 0], [0, 0], [0, 0], [5, 1], [3, 9]], dtype=torch.float64)
    assert aggregator("geometric_median")(deltas).tolist() == [0, 0]
    on_a_line = torch.tensor([[0.0], [1], [2], [7], [100]], dtype=torch.float64)
    assert aggregator("geometric_median")(on_a_line).item() == pytest.approx(2, abs=1e-6)


def test_centered_clipping_goes_on_from_the_last_round():
    ours, theirs = (
        aggregator("centered_clipping", tau=2, steps=3),
        byzfl.CenteredClipping(L=3, tau=2.0),
    )
    for seed in range(3):
        deltas = updates(7, 50_000, seed) / 100 + 0.01
        np.testing.assert_allclose(ours(deltas), theirs(deltas), atol=BYZFL / 100)


def test_clip_comes_before_mix():
    deltas = updates(9) * torch.linspace(0.1, 2, 9)[:, None]
    expected = byzfl.Median()(byzfl.NNM(2)(byzfl.Clipping(4.0)(deltas.clone())))
    np.testing.assert_allclose(
        aggregator("median", clip=4, mix=True)(deltas, 2), expected, atol=BYZFL
    )


@pytest.mark.parametrize("before", [{}, {"mix": True}, {"clip": 100}], ids=str)
@pytest.mark.parametrize("fault", [math.nan, math.inf, -math.inf, 3e38, 1e15])
@pytest.mark.parametrize("name, arguments", ROBUST)
def test_robust_rules_survive_f_faulty_updates(name, arguments, fault, before):
    deltas = 1 + updates(11).float() / 10
    deltas[0], deltas[4, ::2], deltas[10, 3] = fault, fault, fault
    found = aggregator(name, **arguments, **before)(deltas, 3)
    assert (found - 1).norm() < 2.5  # the honest ones lie within 0.8, and zero at 6.3


def test_a_run_outlives_attackers_that_overflow(fed):
    flags = {"attack": "gaussian", "attack_args": {"sigma": 1e300}, "attackers": 2, "rounds": 5}
    assert train(fed, aggregator="median", lr=0.3, **flags).metrics[-1]["test_accuracy"] > 0.8
    with pytest.raises(FedpipeError, match="diverged"):
        train(fed, **flags)


def test_f_is_lowered_to_what_a_small_cohort_bears(fed):
    flags = {"attack": "sign_flip", "attackers": 3, "clients_per_round": 3, "model": Net()}
    trimmed, median = (train(fed, aggregator=name, **flags) for name in ("trimmed_mean", "median"))
    assert torch.equal(trimmed.model.out.weight, median.model.out.weight)


@pytest.mark.parametrize("sampling", ["size", "poisson"])
@pytest.mark.parametrize("rule, args", [("trimmed_mean", {"f": 1}), ("median", None)])
def test_a_round_too_small_for_the_rule_lets_no_attacker_through(fed, sampling, rule, args):
    flags = {"attack": "gaussian", "attack_args": {"sigma": 1e6}, "attackers": 1, "rounds": 40}
    flags |= {"aggregator": rule, "aggregator_args": args, "sampling": sampling}
    model = train(fed, model=Net(), clients_per_round=3, **flags).model
    assert model.out.weight.abs().max() < 100


@pytest.mark.parametrize("attackers, warned", [(1, False), (4, True)])
def test_more_attackers_than_a_sampled_cohort_bears_are_named(fed, caplog, attackers, warned):
    flags = {"attack": "sign_flip", "attackers": attackers, "clients_per_round": 3}
    train(fed, model=Net(), aggregator="median", **flags)
    assert ("bears only 1" in caplog.text) == warned
