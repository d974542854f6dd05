"""`dp_level: record`, beside a float64 loop and Opacus, and the ways around it that are refused."""

import copy
import hmac
import math
import struct
from collections import Counter
from functools import partial

import numpy as np
import pytest
import scipy.stats
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from opacus import GradSampleModule
from opacus.accountants import create_accountant
from opacus.optimizers import DPOptimizer
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector

import fedpipe
from fedpipe.errors import FedpipeError
from fedpipe.report.citations import citations
from fedpipe.store.ragged import Ragged
from fedpipe.training import Algorithm, Part, build_model
from fedpipe.training.api.noise import secret_normal_pairs
from fedpipe.training.methods.accounting import Accountant, WorstCase
from fedpipe.training.methods.sampling import poisson_subset
from fedpipe.training.models.resnet import ResidualBlock
from fedpipe.training.settings.resolve import resolve_settings, with_defaults
from tests.training.methods.algorithms.small_models import deep
from tests.training.methods.plain import BATCH, SECRET, Net, Plain, assert_close
from tests.training.methods.test_against_plain_loops import Cohorts
from tests.training.support import assert_same_run, read_record, train

PRIVATE = {"dp_level": "record", "dp_clip": 0.8, "dp_noise": 0.7}
pytestmark = pytest.mark.filterwarnings("ignore:Full backward hook", "ignore:Optimal order")


def key(*words):
    return hmac.digest(SECRET.encode(), " ".join(map(str, words)).encode(), "sha256")


def box_muller(key, size):
    pairs = -(-size // 2)
    counters = b"".join(count.to_bytes(16) for count in range(pairs))
    stream = Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(counters)
    words = [word % 2**31 for (word,) in struct.iter_unpack("<I", stream)]
    polar = [
        (math.sqrt(-2 * math.log((high * 2**31 + low + 0.5) / 2**62)), turn * math.tau / 2**31)
        for high, low, turn in (words[k : 3 * pairs : pairs] for k in range(pairs))
    ]
    values = [radius * f(angle) for f in (math.cos, math.sin) for radius, angle in polar]
    return torch.tensor(values[:size], dtype=torch.float64)


class DpSgd(Plain):
    def fedavg(self, model, client, number):
        own, parameters = self.fed.split.train[client], list(model.parameters())
        # Personal parameters come last in the noise.
        parameters.sort(key=lambda p: not any(p is q for q in self.shared(model)))
        optimizer, rate = self.optimizer(parameters), min(1, self.args["batch"] / len(own))
        for step in range(-(-len(own) // self.args["batch"])):
            moment = number, client, 0, step
            rng = np.random.RandomState(np.random.PCG64(int.from_bytes(key("batch", *moment))))
            rows = own[poisson_subset(rng, len(own), rate)]
            self.args["sizes"].append(len(rows))
            total = 0.7 * 0.8 * box_muller(key("noise", *moment), 63)
            for row in rows:
                x, y = self.fed.gatherer("train")(np.array([row]))
                g = parameters_to_vector(
                    torch.autograd.grad(cross_entropy(model(x), y), parameters)
                )
                total += g * min(1, 0.8 / g.norm())
            pieces = (total / (rate * len(own))).split([p.numel() for p in parameters])
            for p, piece in zip(parameters, pieces, strict=True):
                p.grad = piece.view_as(p)
            optimizer.step()


@pytest.mark.parametrize("batch, personal", [(BATCH, None), (2, "head")])
def test_dp_sgd(fed, engine, batch, personal, monkeypatch):
    monkeypatch.setattr("fedpipe.training.runtime.runner._secret", lambda *_: SECRET)
    watcher, same = Cohorts(), {"lr": 0.1, "momentum": 0.5, "weight_decay": 0.05}
    flags = {"batch_size": batch, "clients_per_round": 4, "personal": personal, "engine": engine}
    result = train(fed, model=Net(), parts=[watcher], **PRIVATE, **same, **flags)
    plain = DpSgd(
        fed, Net(), args={"batch": batch, "sizes": []}, kept=("out",) * bool(personal), **same
    )
    assert_close(result.model, plain.run(watcher.seen).model)
    assert batch == BATCH or 0 in plain.args["sizes"]  # an empty batch takes its step of noise
    assert result.metrics[-1]["train_loss"] is None


def convolutions(spec):
    model = nn.Sequential(
        *(nn.Conv2d(1, 3, (5, 3), (2, 3), (1, 2)), nn.MaxPool2d(2), nn.Tanh(), nn.Linear(5, 4)),
        ResidualBlock(3, 3, partial(nn.GroupNorm, 1)),
        *(nn.Conv2d(3, 2, 2), nn.Flatten(), nn.Linear(30, 3)),
    )
    model[3].bias.requires_grad = False
    return model


def in_place(spec):
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 5), nn.ReLU(inplace=True), nn.Linear(5, 3))


@pytest.mark.parametrize(
    "model, flags, why",
    [
        (convolutions, {}, "layers' inputs"),
        (convolutions, {"stack_size": 7}, "layers' inputs"),
        (convolutions, {"engine": "stacked", "stack_size": 7}, "make up a stack"),
        (in_place, {"engine": "sequential"}, "asked for"),
    ],
)
def test_clipped_gradients_are_opacus(pictures, tmp_path, model, flags, why):
    torch.manual_seed(0)
    start = model(None)
    x, y = pictures.gatherer("train")(np.array(pictures.split.train.values))
    module = GradSampleModule(copy.deepcopy(start))
    for layer in module.modules():
        layer.inplace = False  # which Opacus cannot take
    cross_entropy(module(x), y).backward()
    trained = [p for p in module.parameters() if p.requires_grad]
    lengths = torch.cat([p.grad_sample.flatten(1) for p in trained], 1).norm(dim=1)
    limit = lengths.median().item()
    steps = torch.optim.SGD(trained, 1)
    DPOptimizer(steps, noise_multiplier=0, max_grad_norm=limit, expected_batch_size=len(y)).step()

    flags = flags | {"dp_clip": limit, "dp_noise": 0, "batch_size": "full", "lr": 1, "rounds": 1}
    ours = train(pictures, tmp_path, model=start, public_statistics=True, **PRIVATE | flags).model
    assert why in read_record(tmp_path)["engine"]["why"]
    assert_close(ours, module._module, 1e-6)


@pytest.mark.parametrize(
    "flags",
    [
        {"algorithm": "heterofl", "model": deep},
        {"algorithm": "gradient_tracking", "model": deep, "topology": "random"},
    ],
    ids=["submodels", "graph"],
)
def test_a_clip_that_no_row_reaches_changes_nothing(fed, flags):
    flags, limit = flags | {"batch_size": "full", "local_steps": 2}, PRIVATE | {"dp_noise": 0}
    plain = train(fed, **flags).model
    assert_close(train(fed, **flags, **limit | {"dp_clip": 1e6}).model, plain)
    with pytest.raises(AssertionError):
        assert_close(train(fed, **flags, **limit).model, plain)


def test_texts_are_clipped_alike_in_both_engines(tiny):
    fed = fedpipe.load(tiny("pairs"))
    model, flags = build_model(fed.spec, "birnn", hidden=4), PRIVATE | {"dp_noise": 0, "rounds": 1}
    one, other = (train(fed, model=model, engine=e, **flags).model for e in ("auto", "sequential"))
    assert_close(one, other, 1e-6)
    assert not torch.equal(*(parameters_to_vector(m.parameters()) for m in (one, model)))


class Twice(Algorithm):
    def run_round(self, round):
        for _ in range(2):
            round.step(round.train(round.cohort)["move"])


@pytest.mark.parametrize(
    "flags, turns",
    [
        ({"clients_per_round": 2, "client_dropout": 0.5, "algorithm": "scaffold"}, 1),
        ({"buffer": 9, "speed_sigma": 1, "aggregator": "median", "compress": "topk"}, 1),
        ({"algorithm": Twice, "clients_per_round": 3, "local_steps": 2}, 2),
    ],
    ids=["dropout", "buffer", "two turns"],
)
def test_epsilon_is_the_largest_clients_by_opacus(fed, flags, turns):
    watcher, epsilons = Cohorts(), []
    lines = train(fed, model=Net(), rounds=5, parts=[watcher], **PRIVATE, **flags).metrics
    for client, count in Counter(one for cohort in watcher.seen for one in cohort).items():
        rows, accountant = len(fed.split.train[client]), create_accountant("rdp")
        steps = turns * count * flags.get("local_steps", -(-rows // BATCH))
        accountant.history = [(0.7, min(1, BATCH / rows), steps)]
        epsilons.append(accountant.get_epsilon(1e-5))
    assert lines[-1]["epsilon"] == pytest.approx(max(epsilons))
    assert all("epsilon" in line for line in lines)


def test_the_worst_client_need_not_have_the_highest_rate_or_the_most_steps():
    rates, steps = np.array([0.02, 0.01, 0.001, 1, 0.01]), np.array([2, 300, 400, 0, 9])
    for kind in ("rdp", "prv"):
        assert WorstCase(kind, rates, 1e-5).epsilon(1, steps) == Accountant(
            kind, 0.01, 1e-5
        ).epsilon(1, 300)
    # The second has the larger q²T, and yet the first needs more noise.
    worst, steps = WorstCase("rdp", np.array([1, 0.01]), 1e-5), np.array([1, 11_000])
    assert 7.99 < worst.epsilon(worst.noise_for(8, steps), steps) <= 8


def test_dp_epsilon_is_spent_by_the_client_that_is_sampled_most(fed):
    flags = {"dp_level": "record", "dp_clip": 1, "dp_epsilon": 2, "batch_size": "full"}
    lines = train(fed, model=Net(), rounds=6, clients_per_round=2, **flags).metrics
    assert lines[0]["epsilon"] < 1.99 < lines[-1]["epsilon"] <= 2


def test_delta_follows_the_largest_clients_rows():
    rows = Ragged.from_sizes(np.arange(50_003), [3, 50_000])
    assert with_defaults(resolve_settings(PRIVATE), 2, rows)["dp_delta"] == 1 / 500_000


def test_the_noise_is_secret_and_outlasts_a_resume_with_the_turns(fed, tmp_path):
    flags = {"model": Net(), "clients_per_round": 3, **PRIVATE}
    one, other = (train(fed, **flags).model.out.bias for _ in range(2))
    assert not torch.equal(one, other)
    for folder, rounds in (("whole", 3), ("resumed", 2), ("resumed", 3)):
        train(fed, tmp_path / folder, rounds=rounds, dp_seed=1, **flags)
    assert_same_run(tmp_path / "resumed", tmp_path / "whole")


def test_the_noise_is_normal_and_independent():
    noise = secret_normal_pairs(bytes(32), 100_001, torch.zeros(0))
    assert scipy.stats.kstest(noise, "norm").pvalue > 0.001
    for values in (noise, noise.square()):  # the two of a pair share a radius
        assert abs(np.corrcoef(values[:50_000], values[50_001:])[0, 1]) < 0.02


def test_the_report_cites_the_level_of_privacy():
    def cited(**flags):
        return " ".join(citations([{"stage": "run", "params": flags}]))

    assert "Abadi" in cited(**PRIVATE) and "McMahan" not in cited(**PRIVATE)
    assert "McMahan" in cited(dp_clip=1) and not cited(dp_level="client")


@pytest.mark.parametrize(
    "flags, words",
    [
        *(({"algorithm": name}, name) for name in ("ditto", "fedrep", "episode", "fed3r")),
        *(({"algorithm": name}, f"record.*{name}") for name in ("ifca", "qffl", "fedproto")),
        ({"algorithm": "fedsam"}, "`on_gradient` of FedSam"),
        ({"algorithm": "moon"}, "`on_loss` of Moon"),
        ({"algorithm": "fedlc"}, "`on_scores` of FedLc"),
        ({"algorithm": "scaffold", "init_corrections": True}, "init_corrections"),
        ({"sampling": "power_of_choice", "clients_per_round": 2}, "their losses"),
        ({"dp_noise": None, "dp_epsilon": 1, "buffer": 2}, "not known in advance"),
    ],
)
def test_refused_before_any_job(flags, words):
    with pytest.raises(FedpipeError, match=words):
        resolve_settings(PRIVATE | flags)


def method(hook, function):
    return {"algorithm": type("Leaky", (Algorithm,), {hook: lambda _, *given: function(*given)})}


class Weighted(nn.CrossEntropyLoss):
    def __init__(self):
        super().__init__(torch.tensor([1, 2, 3.0], dtype=torch.float64))


@pytest.mark.parametrize(
    "flags, words",
    [
        (method("train_client", lambda round, client: None), "`train_client` of Leaky"),
        (method("on_batch", lambda step: None), "`on_batch` of Leaky"),
        (method("step_gradient", lambda round, step: None), "`step_gradient` of Leaky"),
        (method("on_start", lambda round, stack: stack.fork().train()), "takes more"),
        (method("on_train", lambda round, stack: stack.train(epochs=2)), "takes more"),
        (method("on_train", lambda round, stack: stack.train(hooks=False)), "hooks=False"),
        (method("on_train", lambda round, stack: stack.mean_gradient(pooled=True)), "pooled"),
        (method("on_finish", lambda round, stack: stack.mean_loss), "mean_loss"),
        (method("on_finish", lambda round, stack: stack.label_counts), "label_counts"),
        (method("on_finish", lambda round, stack: round.rows_of(stack.clients)), "rows_of"),
        (method("prepare", lambda round: round.ask(id, round.cohort)), "round.ask"),
        (method("prepare", lambda round: round.measure(round.cohort, False)), "round.measure"),
        ({"model": Net(nn.BatchNorm1d), "personal": "norm"}, "batch norm 'norm'"),
        ({"loss": Weighted()}, "against each other"),
        ({"loss": lambda s, y: cross_entropy(s - s.mean(0), y, reduction="none")}, "each other"),
        ({"model": "linear"}, "public_statistics"),
        (
            {"algorithm": Twice, "dp_noise": None, "dp_epsilon": 1, "batch_size": "full"},
            "`dp_epsilon: 1",
        ),
    ],
)
def test_ways_around_the_noise_are_refused(fed, flags, words):
    with pytest.raises(FedpipeError, match=words):
        train(fed, **{"model": Net()} | PRIVATE | flags)


def test_a_users_part_may_choose_each_steps_rows(fed):
    class FullBatch(Part):
        def step_gradient(self, round, step):
            rows = len(fed.split.train[step.client])
            return step.clipped_sum(np.arange(rows), math.inf, 0) / rows

    flags = {"model": Net(), "local_steps": 2, "batch_size": "full"}
    assert_close(train(fed, parts=[FullBatch], **flags).model, train(fed, **flags).model)
