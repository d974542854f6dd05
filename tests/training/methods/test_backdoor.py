"""The backdoor, an attack's rounds and the rules against attackers, beside float64 loops."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from fedpipe.data.sampling.round_plan import plan_round
from fedpipe.errors import FedpipeError
from fedpipe.store.ragged import Ragged
from fedpipe.training import Attack, Part
from tests.training.methods.plain import BATCH, Plain, assert_close, batches, uniform
from tests.training.support import read_record, train

PLUS = [(7, 3), (7, 4), (7, 5), (7, 6), (7, 7), (5, 5), (6, 5), (8, 5), (9, 5)]
SQUARE = [(row, column) for row in range(5) for column in range(5)]
EVERYONE = [list(range(5))] * 3


class Small(nn.Linear):
    def __init__(self):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            super().__init__(784, 3, dtype=torch.float64)

    def forward(self, x):
        return super().forward(x.double().flatten(1))


def both(fed, out, loop=Plain, plain=None, **flags):
    result = train(fed, out, model=Small(), lr=0.001, rounds=3, **flags)
    attacking = read_record(out).get("attacking_clients", ())
    loop = loop(fed, Small(), lr=0.001, attacking=attacking, **plain or {})
    return result, loop.run(EVERYONE)


class Backdoored(Plain):
    def stamp(self, image):
        for row, column in self.args["pixels"]:
            image[0, row, column] = (1 - 0.3) / 0.25

    def is_attacking(self, client, number):
        return client in self.attacking and number in self.args["rounds"]

    def batches(self, client, number):
        keys = {"seed": 0, "round": number, "batch_size": BATCH, "epochs": 1}
        rows = plan_round(self.fed.split.train, [client], **keys).rows[:, 0]
        found, coins = batches(self.fed, client, number), uniform("backdoor", 0, 110)
        for (x, y), numbers in zip(found, rows, strict=True):
            for i in range(len(y) * self.is_attacking(client, number)):
                if coins[numbers[i]] < 0.5 and y[i] in self.args["sources"]:
                    self.stamp(x[i])
                    y[i] = self.args["target"]
        return found

    def forge(self, number, deltas):
        scale = self.args["scale"]
        return {i: d * (scale if self.is_attacking(i, number) else 1) for i, d in deltas.items()}

    def success(self):
        x, y = self.fed.gatherer("test")(np.arange(70))
        x = x[[label != self.args["target"] and label in self.args["sources"] for label in y]]
        for image in x:
            self.stamp(image)
        return (self.model(x).argmax(1) == self.args["target"]).double().mean().item()


USUAL = {"pixels": SQUARE, "sources": [0, 1, 2], "target": 0, "scale": 1, "rounds": [1, 2, 3]}


@pytest.mark.parametrize(
    "arguments, meaning",
    [
        ({}, {}),
        (
            {"pattern": "plus", "top": 5, "left": 3, "source": 1, "target": 2},
            {"pixels": PLUS, "sources": [1], "target": 2},
        ),
        ({"first_round": 2, "last_round": 2, "scale": 3}, {"rounds": [2], "scale": 3}),
    ],
    ids=["defaults", "plus", "one round"],
)
def test_backdoor(pictures, tmp_path, engine, arguments, meaning):
    flags = {"attack": "backdoor", "attackers": 2, "attack_args": arguments, "engine": engine}
    plain = {"attack": "backdoor", "args": USUAL | meaning}
    result, plain = both(pictures, tmp_path, Backdoored, plain, **flags)
    assert_close(result.model, plain.model, 1e-8)  # the white is a float32
    assert result.metrics[-1]["attack_success"] == plain.success()


def test_attack_success_is_of_the_stamped_rows(pictures):
    class SeesThePatch(Small):
        def forward(self, x):
            is_fooled = (x[:, 0, :5, :5] > 2.79).flatten(1).all(1) & (x[:, 0, 9, 9] > 0.6)
            return 0 * super().forward(x) + torch.eye(3)[is_fooled.long()]

    flags = {"attack": "backdoor", "attackers": 1, "attack_args": {"target": 1}, "rounds": 1}
    x, y = pictures.gatherer("test")(np.arange(70))
    expected = (x[y != 1, 0, 9, 9] > 0.6).double().mean()
    assert (
        0
        < train(pictures, model=SeesThePatch(), **flags).metrics[0]["attack_success"]
        == expected
        < 1
    )


def test_a_backdoor_changes_updates_only_with_a_scale(pictures):
    flags = {"attack": "backdoor", "attackers": 1, "algorithm": "minibatch", "model": "linear"}
    train(pictures, **flags)
    with pytest.raises(FedpipeError, match="never change their models"):
        train(pictures, attack_args={"scale": 2}, **flags)


class OnBatch(Attack):
    def on_batch(self, step):
        step.target = 0 * step.target


@pytest.mark.parametrize(
    "flags, message",
    [
        ({"attack_args": {"top": 24}}, "leaves the 28×28 image"),
        ({"attack_args": {"target": 3}}, "from 0 to 2"),
        ({"attack_args": {"source": 0}}, "another class"),
        ({"attack_args": {"first_round": 2, "last_round": 1}}, "none of the run's `rounds`"),
        ({"attack_args": {"first_round": 3}}, "none of the run's `rounds`"),
        ({"attack": "ipm", "attack_args": {"last_round": 1}, "extra_attackers": True}, "honest"),
        ({"attack": OnBatch, "attack_args": {"last_round": 1}}, "would not limit `on_batch`"),
        ({"aggregator": "rlr", "aggregator_args": {"threshold": 6}}, "Lower `threshold`"),
    ],
)
def test_refused(pictures, flags, message):
    with pytest.raises(FedpipeError, match=message):
        train(pictures, **{"model": "linear", "attack": "backdoor", "attackers": 1} | flags)


def test_refused_by_the_data(fed):
    with pytest.raises(FedpipeError, match="stamps images"):
        train(fed, attack="backdoor", attackers=1)
    with pytest.raises(FedpipeError, match=r"fltrust.*`server_rows`"):
        train(fed, aggregator="fltrust")


def test_an_attacks_default_rounds_are_no_part_of_its_identity(fed, tmp_path):
    train(fed, tmp_path, attack=OnBatch(), attackers=1, rounds=1)
    assert list(read_record(tmp_path)["objects"]) == ["attack.__name__"]


def test_a_users_test_metrics_need_a_value_for_each_row(fed):
    class Mean(Part):
        def test_metrics(self, model, data, target):
            return {"confidence": model(data).max()}

    with pytest.raises(FedpipeError, match="a value for each row"):
        train(fed, parts=[Mean])


def test_a_users_test_metrics_are_named_as_such(fed):
    class Labels(Part):
        def test_metrics(self, model, data, target):
            return {"label": target}

    expected = fed.data.parts["test"].labels.mean()
    assert train(fed, parts=[Labels]).metrics[-1]["test_label"] == pytest.approx(expected)


def test_robust_learning_rate(pictures, tmp_path, engine):
    class Reversing(Plain):
        def aggregate(self, number, deltas, sizes, size):
            mean = super().aggregate(number, deltas, sizes, size)
            for k in range(size):
                if abs(sum(np.sign(delta[k].item()) for delta in deltas.values())) < 3:
                    mean[k] *= -1
            return mean

    flags = {"aggregator": "rlr", "aggregator_args": {"threshold": 3}, "engine": engine}
    result, plain = both(pictures, tmp_path, Reversing, **flags)
    assert_close(result.model, plain.model)


class Trusting(Plain):
    def aggregate(self, number, deltas, sizes, size):
        # The clients take 2, 3, 1, 2 and 1 steps.
        keys = {"seed": 0, "round": number, "batch_size": BATCH, "steps": 2}
        rows = Ragged.from_lists([self.fed.split.server])
        plan, model = (
            plan_round(rows, [0], purpose="server's steps 0", **keys),
            copy.deepcopy(self.model),
        )
        data = [self.fed.gatherer("train")(some[some >= 0]) for some in plan.rows[:, 0]]
        self.descend(model, model.parameters(), data)
        own = self.vector(model) - self.vector(self.model)
        trust = {i: max(0, d @ own / d.norm() / own.norm()) for i, d in deltas.items()}
        self.distrusted = self.args.setdefault("distrusted", set())
        self.distrusted |= {i for i in trust if not trust[i]}
        total = sum(trust[i] * own.norm() / d.norm() * d for i, d in deltas.items())
        return total / sum(trust.values())


def test_fltrust(pictures, tmp_path, engine):
    flags = {"attack": "sign_flip", "momentum": 0.5, "weight_decay": 0.1}
    plain = flags | {"args": {"scale": 1}}
    flags |= {"aggregator": "fltrust", "attackers": 3, "engine": engine}
    result, plain = both(pictures, tmp_path, Trusting, plain, **flags)
    assert_close(result.model, plain.model)
    assert plain.distrusted and "warnings" not in read_record(tmp_path)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 0])
def test_fltrust_stands_still_if_it_trusts_nobody(pictures, value):
    class Broken(Part):
        def on_send(self, round, updates):
            updates.delta.fill_(value)

    assert_close(
        train(pictures, model=Small(), aggregator="fltrust", parts=[Broken]).model, Small(), 0
    )
