"""What a user's own method can do, and what it is stopped from doing by mistake."""

import argparse
import os
import signal
from collections import deque
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from fedpipe.errors import FedpipeError, Stopped
from fedpipe.training import (
    Aggregator,
    Algorithm,
    Attack,
    Compressor,
    Direction,
    LocalOptimizer,
    Part,
    Sampler,
    ServerOptimizer,
)
from fedpipe.training.runtime.checkpoint import read_checkpoint
from fedpipe.training.settings.resolve import resolve_settings
from tests.training.methods.plain import Net, assert_close
from tests.training.support import assert_same_run, read_record, train

HERE = __name__


class Proximal(Algorithm):
    def __init__(self, mu=0.0):
        self.mu = mu

    def inputs(self, round, clients):
        return {"x": round.x}

    def on_loss(self, step, losses):
        return losses + self.mu / 2 * (step.y - step.given["x"]).square().sum(1)


def test_a_loss_on_the_weights_is_differentiated(fed, engine):
    flags = {"model": Net(), "engine": engine, "momentum": 0.5}
    ours = train(fed, algorithm=f"{HERE}:Proximal", algorithm_args="mu=0.7", **flags)
    built_in = train(fed, algorithm="fedprox", prox_mu=0.7, **flags)
    assert_close(ours.model, built_in.model)
    assert ours.metrics[-1]["train_loss"] == pytest.approx(built_in.metrics[-1]["train_loss"])


def test_hooks_see_parameters_buffers_counts_and_features_by_name(fed, engine):
    model, seen = Net(partial(nn.BatchNorm1d, eps=0.1)), set()
    model.norm.eval().running_mean.fill_(0.25)

    class Looking(Algorithm):
        feature_layers = ("norm", "head")

        def on_start(self, round, stack):
            for index, client in enumerate(stack.clients):
                assert torch.equal(stack.parameters["hidden.bias"][index], model.hidden.bias)
                labels = [int(y) for _, y in fed.client(client)]
                assert stack.label_counts[index].tolist() == list(map(labels.count, range(3)))
            assert (round.layout.buffers_by_name(stack.buffers)["norm.running_mean"] == 0.25).all()
            assert round.layout.by_name(round.x).keys() == stack.parameters.keys() - {
                "out.weight",
                "out.bias",
            }
            stack.given["x"] = round.x

        def on_scores(self, step, scores):
            weight, bias = step.parameters["out.weight"], step.parameters["out.bias"]
            torch.testing.assert_close(step.features["head"] @ weight.mT + bias[:, None], scores)
            at_x = step.outputs(step.given["x"]).features["norm"]
            torch.testing.assert_close(at_x, model.hidden(step.data.double()))
            seen.add(step.mask.shape == step.target.shape)
            return scores

    train(fed, model=model, algorithm=Looking, personal="head", rounds=1, engine=engine)
    assert seen == {True}


def test_every_slot_takes_a_users_class(fed, engine):
    class Last(Sampler):
        def __init__(self, count):
            self.count = count

        def sample(self, number, rows_by_client):
            return np.arange(len(rows_by_client))[::-1][: self.count]

    class Heavy(LocalOptimizer):
        num_vectors = 1

        def velocity(self, d, vectors, t):
            return vectors[0].mul_(0.5).add_(d)

    class Negate(Attack):
        def forge(self, round, clients, own, honest):
            return -own

    class Doubled(Compressor):
        def compress(self, round, clients, delta):
            return 2 * delta

        def num_bytes(self, size):
            return 11

    class Middle(Aggregator):
        def combine(self, round, deltas, p, f):
            return deltas.quantile(0.5, dim=0)

    class Halving(ServerOptimizer):
        def step(self, x, gradient):
            return x - gradient / 2

    flags = {"model": Net(), "engine": engine, "attackers": 3}
    own = {"local_opt": Heavy, "attack": Negate(), "compress": Doubled, "aggregator": Middle}
    ours = train(fed, sampling=Last, sampling_args={"count": 4}, server_opt=Halving, **own, **flags)
    built_in = {"momentum": 0.5, "attack": "sign_flip", "aggregator": "median"}
    assert_close(ours.model, train(fed, cohorts=[[3, 4, 5, 6]] * 2, **built_in, **flags).model)
    assert ours.metrics[0]["bytes_up"] == 4 * 11


def test_a_part_gets_every_update_in_cohort_order(fed, engine):
    class Marking(Algorithm):
        def on_train(self, round, stack):
            stack.y += torch.from_numpy(stack.clients)[:, None]

    class Reading(Part):
        needs_cohort = True

        def on_send(self, round, updates):
            assert updates.clients.tolist() == round.cohort.tolist() == [1, 2, 3, 6]
            assert updates.delta[:, 0].tolist() == pytest.approx([1, 2, 3, 6])
            round.log(weight=updates.p[1])

    flags = {
        "cohorts": [[6, 1, 3, 2]],
        "rounds": 1,
        "stack_size": 3 if engine == "stacked" else None,
    }
    [line] = train(
        fed, model=Net(), algorithm=Marking, parts=[Reading], engine=engine, **flags
    ).metrics
    assert line["weight"] == 2 / (25 + 2 + 32 + 21)


def test_logs_and_bytes(fed, engine):
    class Logging(Algorithm):
        def prepare(self, round):
            round.log(lr=round.lr, undefined=float("nan"))
            round.count_bytes(up=10, down=3)

        def on_finish(self, round, stack):
            round.log(client=stack.clients, steps=stack.steps)

    flags = {"model": Net(), "cohorts": [[0, 1, 5]], "rounds": 1, "engine": engine}
    [line] = train(fed, algorithm=Logging, **flags).metrics
    assert [line[key] for key in ("lr", "undefined", "client", "steps")] == [0.05, None, 2, 2]
    assert (line["bytes_up"], line["bytes_down"]) == (3 * (4 * 63 + 10), 3 * (4 * 63 + 3))


@pytest.mark.parametrize(
    "flags, up, down",
    [
        ({}, 4 * 63, 4 * 63),
        ({"algorithm": "scaffold"}, 8 * 63, 8 * 63),
        ({"algorithm": "fednova"}, 4 * 64, 4 * 63),
        ({"algorithm": "fedper"}, 4 * 45, 4 * 45),
        ({"algorithm": "local"}, 0, 0),
        ({"compress": "topk", "compress_args": "ratio=0.1"}, 8 * 7, 4 * 63),
        ({"compress": "qsgd", "compress_args": "levels=4,bucket=16"}, 32 + 4 * 4, 4 * 63),
        ({"compress": "qsgd"}, 71 + 4, 4 * 63),
    ],
    ids=str,
)
def test_bytes_of_each_client(fed, flags, up, down):
    line = train(fed, model=Net(), clients_per_round=3, **flags).metrics[-1]
    assert (line["bytes_up"], line["bytes_down"]) == (3 * up, 3 * down)


class Stateful(Algorithm):
    """Uses `state` and `memory` in all the ways that an interruption could go wrong with."""

    def on_setup(self, round):
        self.state |= {"k": torch.ones(()), "count": 0, "seen": {0: [np.int64(1), np.ones(2)]}}

    def prepare(self, round):
        self.state["k"] *= 0.5
        self.state["count"] += 1
        self.state["seen"][0].append(round.number)
        everyone, turns = np.arange(round.num_clients), self.memory["turns"]
        turns.write(everyone, turns.read(everyone, torch.zeros(1)) + 1)
        round.log(kept=self.memory.read(everyone).sum(), seen=len(self.state["seen"][0]))
        round.log(k=self.state["k"], count=self.state["count"])

    def report(self, round, local):
        round.log(turns=self.memory["turns"].read(local.clients, torch.zeros(1))[:, 0])
        if str(round.number) == os.environ.get("STOP_IN_ROUND"):
            os.kill(os.getpid(), signal.SIGTERM)
        return super().report(round, local)

    def aggregate(self, round, sums):
        self.memory.write([6], self.memory.read([6]) + 1)
        return sums["move"]


def test_state_and_memory_work_in_every_hook_and_across_a_stop(fed, tmp_path, monkeypatch, engine):
    flags = {"model": Net(), "algorithm": Stateful, "rounds": 3, "engine": engine}
    lines = train(fed, tmp_path / "whole", clients_per_round=2, **flags).metrics
    keys = "k", "count", "seen", "turns", "kept"
    assert [lines[-1][key] for key in keys] == [1 / 8, 3, 5, 3, 2 * 63]
    with monkeypatch.context() as patched, pytest.raises(Stopped):
        patched.setenv("STOP_IN_ROUND", "2")
        train(fed, tmp_path / "stopped", clients_per_round=2, **flags)
    train(fed, tmp_path / "stopped", clients_per_round=2, **flags)
    assert_same_run(tmp_path / "stopped", tmp_path / "whole")


class Noisy(Algorithm):
    def direction(self, d, y, given):
        return Direction(d + torch.randn_like(d) / 100)

    def report(self, round, local):
        noise = torch.randn_like(local.y) + np.random.rand()
        round.log(noise=noise[:, 0], square=noise[:, 0] ** 2)
        return {"move": local.p @ (round.x - local.y + noise / 100)}

    def aggregate(self, round, sums):
        return sums["move"] + torch.randn_like(round.x) / 100


def test_the_global_generators_are_seeded_for_each_client_and_round(fed, engine):
    flags = {"model": Net(), "algorithm": Noisy, "engine": engine}
    one, other = (train(fed, **flags) for _ in range(2))
    assert_close(one.model, other.model, 0)
    assert one.metrics[0]["noise"] != one.metrics[1]["noise"]
    assert all(line["square"] - line["noise"] ** 2 > 0.1 for line in one.metrics)
    assert train(fed, seed=1, **flags).metrics[0]["noise"] != one.metrics[0]["noise"]


def faulty(**hooks):
    return type("Faulty", (Algorithm,), hooks)


@pytest.mark.parametrize(
    "algorithm, message",
    [
        (faulty(report=lambda _, round, local: {"move": round.x - local.y}), "`aggregator`"),
        (faulty(report=lambda _, round, local: {"move": round.x, "p": local.p}), "under 'p'"),
        (faulty(on_gradient=lambda _, step, g: None), "`on_gradient` of Faulty must return"),
        (faulty(on_average=lambda _, round, move: move[None]), r"shaped \(63,\), not \(1, 63\)"),
        (faulty(on_send=lambda _, round, updates: 0 * updates.delta), "updates.delta"),
        (faulty(inputs=lambda _, round, clients: {"m": torch.ones(9, 2)}), r"matrix\[None\]"),
        (faulty(on_loss=lambda _, step, losses: losses.sum()), "a loss for each client"),
        (faulty(prepare=lambda _, round: round.log(test_accuracy=1)), "another name"),
        (faulty(prepare=lambda _, round: round.log(all=round.x)), "one number"),
        (faulty(prepare=lambda self, round: self.state.update(f=print)), r"state\['f'\]"),
        (
            faulty(on_start=lambda self, _, stack: self.memory.write(stack.clients, stack.loss)),
            "axis",
        ),
        (faulty(on_train=lambda _, round, stack: stack.train(only="outt")), "matches nothing"),
        (faulty(feature_layers=["hiden"]), "Did you mean 'hidden'"),
    ],
)
def test_a_mistake_gets_a_message(fed, tmp_path, engine, algorithm, message):
    with pytest.raises(FedpipeError, match=message):
        train(fed, tmp_path, model=Net(), algorithm=algorithm, engine=engine)


def test_a_term_may_have_as_many_rows_as_the_stack_has_clients(fed, engine):
    rows = 7 if engine == "stacked" else 1

    class Clustered(Algorithm):
        def report(self, round, local):
            return {"move": super().report(round, local)["move"].expand(rows, -1)}

        def aggregate(self, round, sums):
            return sums["move"][0]

    flags = {"model": Net(), "engine": engine}
    assert_close(train(fed, algorithm=Clustered, **flags).model, train(fed, **flags).model)


def test_a_loss_that_counts_the_padding_is_refused(fed):
    careless = faulty(on_loss=lambda _, step, losses: losses + step.scores.square().mean((1, 2)))
    with pytest.raises(FedpipeError, match=r"padding.*step\.mean"):
        train(fed, model=Net(), algorithm=careless, engine="stacked")
    careful = faulty(
        on_loss=lambda _, step, losses: losses + step.mean(step.scores.square().mean(2))
    )
    stacked = train(fed, model=Net(), algorithm=careful, engine="stacked")
    assert_close(
        stacked.model, train(fed, model=Net(), algorithm=careless, engine="sequential").model
    )


def test_the_padding_is_noticed_in_a_penalty_that_is_zero_at_x(fed):
    class Careless(Proximal):
        def on_loss(self, step, losses):
            return losses + (step.scores - step.outputs(step.given["x"]).scores).square().mean(
                (1, 2)
            )

    with pytest.raises(FedpipeError, match="padding"):
        train(fed, model=Net(), algorithm=Careless, engine="stacked")


def test_a_hook_may_change_given_and_need_not_mind_finished_clients(fed):
    class Normalized(Algorithm):
        def on_train(self, round, stack):
            stack.given["m"] = torch.zeros_like(stack.y)
            stack.train(epochs=1)

        def on_gradient(self, step, g):
            return step.given["m"].mul_(0.9).add_(g / g.norm(dim=1, keepdim=True)).clone()

    flags = {"model": Net(), "algorithm": Normalized, "local_steps": 2}
    assert_close(
        *(train(fed, engine=engine, **flags).model for engine in ("sequential", "stacked"))
    )


def test_what_a_step_hook_collects_in_given_comes_back(fed, engine):
    class Collecting(Algorithm):
        def on_start(self, round, stack):
            stack.given |= {key: stack.y.new_zeros(len(stack.y), 1) for key in ("steps", "loss")}

        def on_loss(self, step, losses):
            step.given["steps"] = step.given["steps"] + 1
            step.given["loss"] += (losses * step.mask.sum(1))[:, None]
            return losses

        def on_train(self, round, stack):
            stack.train(epochs=1)
            sizes = torch.from_numpy(round.population.sizes(stack.clients))
            assert stack.given["steps"][:, 0].tolist() == (-(-sizes // 16)).tolist()
            torch.testing.assert_close(stack.given["loss"][:, 0] / sizes, stack.mean_loss)
            round.log(collected=1)

    result = train(fed, model=Net(), algorithm=Collecting, local_steps=2, engine=engine)
    assert result.metrics[-1]["collected"] == 1


def test_assigning_a_model_like_x_leaves_the_personal_parameters(fed, engine):
    restarting = faulty(on_start=lambda _, round, stack: setattr(stack, "y", round.x))
    flags = {"model": Net(), "personal": "head", "engine": engine}
    ours, fedper = train(fed, algorithm=restarting, **flags), train(fed, **flags)
    assert_close(ours.personal_model(0), fedper.personal_model(0), 0)


@pytest.mark.parametrize(
    "flags, words",
    [
        ({"algorithm": faulty(on_gradients=lambda _, step, g: g)}, "Did you mean `on_gradient`"),
        ({"algorithm": faulty(on_finish=lambda s, r, _: s.state.update(n=[r]))}, "changed `state`"),
        ({"algorithm": faulty(agregate=lambda _, round, sums: 0)}, "Did you mean `aggregate`"),
    ],
)
def test_a_mistake_that_would_go_unseen_is_refused(fed, flags, words):
    with pytest.raises(FedpipeError, match=words):
        train(fed, **flags)


def test_a_helper_may_be_named_like_a_hook(fed):
    class Halving(Algorithm):
        def on_averaged(self, move):
            return move / 2

        def aggregate(self, round, sums):
            return self.on_averaged(sums["move"])

    assert_close(train(fed, algorithm=Halving).model, train(fed, server_lr=0.5).model, 0)


def test_more_attackers_than_a_rule_bears_are_recorded_for_the_tables(fed, tmp_path, caplog):
    train(fed, tmp_path, aggregator="krum", attack="ipm", attackers=3)
    assert read_record(tmp_path)["warnings"] == caplog.messages
    assert "only 2 of the 3" in caplog.text


def test_features_are_as_wide_as_the_weights_under_bf16(fed, engine):
    class Projecting(Algorithm):
        feature_layers = ("head",)

        def on_scores(self, step, scores):
            return step.features["head"] @ step.parameters["5.weight"].mT

    line = train(fed, model="mlp", algorithm=Projecting, precision="bf16", engine=engine).metrics[
        -1
    ]
    assert line["test_accuracy"] > 0.5


def test_a_compressor_behind_a_cohort_attack_sees_each_turn_apart(fed):
    class Counting(Part):
        def on_send(self, round, updates):
            assert len(set(updates.clients)) == len(updates.clients)
            turns = self.memory.read(updates.clients, torch.zeros(1))
            self.memory.write(updates.clients, turns + 1)
            round.log(client=updates.clients)

        def on_average(self, round, move):
            round.log(turns=self.memory.read(np.arange(7), torch.zeros(1)).sum())
            return move

    flags = {"attack": "ipm", "attackers": 1, "buffer": 12, "speed_sigma": 1}
    assert [line["turns"] for line in train(fed, compress=Counting, **flags).metrics] == [12, 24]


def test_an_empty_round_is_skipped_whatever_the_aggregator(fed):
    flags = {"sampling": "poisson", "clients_per_round": 1, "server_momentum": 0.9, "rounds": 8}
    plain, gathered = (train(fed, model=Net(), aggregator_args=a, **flags) for a in (None, "f=0"))
    assert None in [line["train_loss"] for line in plain.metrics[1:-1]]
    assert_close(plain.model, gathered.model)


def test_state_that_no_checkpoint_could_give_back_is_never_saved(fed, tmp_path):
    late = faulty(prepare=lambda self, round: round.number > 1 and self.state.update(q=deque()))
    with pytest.raises(FedpipeError, match=r"state\['q'\]"):
        train(fed, tmp_path, algorithm=late, checkpoint_every=1)
    assert len(read_checkpoint(tmp_path)[0].metrics) == 1


def test_measured_gradients_may_not_bypass_privacy(fed):
    measuring = faulty(prepare=lambda _, round: round.measure(round.cohort, pooled=True))
    with pytest.raises(FedpipeError, match=r"`round\.measure` does not combine with `dp_clip"):
        train(fed, algorithm=measuring, dp_clip=1, dp_noise=0, no_normalize=True)


def test_fixed_settings_hold_after_a_build_has_filled_in_the_defaults():
    own = {"algorithm": faulty(fixed_settings={"server_opt": "adam", "local_steps": 1})}
    flags = {"algorithm": "mine:Ours"}
    direct = resolve_settings(flags, own)
    assert resolve_settings(resolve_settings(flags), own) == direct
    assert (direct["server_lr"], direct["local_epochs"]) == (0.01, None)


def test_parts_are_part_of_a_runs_identity(fed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    choices = [[], [type("One", (Part,), {})], [type("Other", (Part,), {})]]
    first, again = ([train(fed, True, parts=parts).out for parts in choices] for _ in range(2))
    assert first == again and len(set(first)) == 3


def test_an_object_may_keep_arguments_that_a_resume_changes(fed, tmp_path):
    def keeping(**arguments):
        algorithm = Algorithm()
        algorithm.args = argparse.Namespace(**arguments)
        return algorithm

    for rounds in (2, 3):
        train(fed, tmp_path, algorithm=keeping(mu=1, rounds=rounds), rounds=rounds)
    with pytest.raises(FedpipeError, match=r"algorithm\.args\.mu was 1 and is now 2"):
        train(fed, tmp_path, algorithm=keeping(mu=2, rounds=3), rounds=3)


def scaling(factor):
    class Scaled(Algorithm):
        def aggregate(self, round, sums):
            return factor * sums["move"]

    return Scaled


class Private(Algorithm):
    def __init__(self, mu):
        self._factor = mu

    def aggregate(self, round, sums):
        return self._factor * sums["move"]


def smoothed(amount):
    return lambda scores, y: nn.functional.cross_entropy(scores, y, label_smoothing=amount)


@pytest.mark.parametrize(
    "key, build",
    [
        ("algorithm", lambda value: Proximal(mu=value)),
        ("loss", lambda value: nn.CrossEntropyLoss(label_smoothing=value)),
        ("loss", lambda value: nn.CrossEntropyLoss(torch.tensor([1, 1, 1 + value]))),
        ("loss", lambda value: partial(nn.functional.cross_entropy, label_smoothing=value)),
        ("algorithm", scaling),
        ("algorithm", lambda value: scaling(value)()),
        ("algorithm", Private),
        ("loss", smoothed),
        ("model", lambda value: nn.Sequential(nn.Linear(6, 3), nn.LeakyReLU(value))),
    ],
)
def test_an_objects_settings_are_part_of_its_identity(fed, tmp_path, monkeypatch, key, build):
    monkeypatch.chdir(tmp_path)
    first, second, again = (train(fed, True, **{key: build(v)}) for v in (0.1, 0.9, 0.1))
    assert first.out == again.out != second.out == train(fed, True, **{key: build(0.9)}).out
    assert first.metrics == again.metrics
    assert first.metrics[-1]["test_loss"] != second.metrics[-1]["test_loss"]
    with pytest.raises(FedpipeError, match=f"other settings: {key}"):
        train(fed, first.out, **{key: build(0.9)})


def test_another_value_of_a_class_attribute_is_trained_anew(fed, tmp_path):
    def scaled(k):
        return faulty(k=k, aggregate=lambda self, _, sums: self.k * sums["move"])

    train(fed, tmp_path, algorithm=scaled(0.1))
    assert_close(train(fed, tmp_path, algorithm=scaled(0.5)).model, train(fed, server_lr=0.5).model)


def test_what_a_run_changes_in_an_object_is_no_setting(fed, tmp_path):
    class Counting(Algorithm):
        def __init__(self):
            self.calls = 0

        def prepare(self, round):
            self.calls, self.latest = self.calls + 1, round.x

    algorithm = Counting()
    for rounds in (1, 2, 3):
        train(fed, tmp_path, algorithm=algorithm, rounds=rounds)
    assert algorithm.calls == 3
