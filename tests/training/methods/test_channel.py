"""A slot applies to whatever leaves a client, or the run is refused by name."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from fedpipe.errors import FedpipeError
from fedpipe.training import Algorithm, Attack, Part
from tests.training.methods.plain import Net, assert_close
from tests.training.methods.published import Loop, Ring, TwoEdges
from tests.training.support import train

SLOTS = {
    "dp_clip": {"dp_clip": 0.02, "dp_noise": 0.1, "dp_seed": 0},
    "aggregator": {"aggregator": "median"},
    "buffer": {"buffer": 7, "speed_sigma": 1},
    "extra_attackers": {"attack": "gaussian", "attackers": 1, "extra_attackers": True},
    "attack": {"attack": "sign_flip", "attackers": 2},
    "compress": {"compress": "topk"},
    "label_flip": {"attack": "label_flip", "attackers": 2},
}
ON_UPDATES = {"dp_clip", "aggregator", "buffer", "extra_attackers"}
ON_MEMORY = {"dp_clip", "aggregator", "attack", "extra_attackers", "compress"}


def method(**hooks):
    return type("Own", (Algorithm,), hooks)


def keep(self, round, stack):
    self.memory.write(stack.clients, stack.y)


def gossip(self, round, stack):
    stack.y = self.memory.read((stack.clients + 1) % 7, round.x)


def gossip_from_all(self, round, stack):
    stack.y = self.memory.read(np.arange(7), round.x).roll(1, 0)[stack.clients]


def mean_of_memory(self, round, sums):
    return round.x - self.memory.read(np.arange(7), round.x).mean(0)


def with_a_norm(self, round, local):
    return Algorithm.report(self, round, local) | {"norm": local.p @ local.y.norm(dim=1)}


def weights(client):
    return client.model.state_dict()


def late_gossip(self, round, stack):
    if round.number == 3:
        gossip_from_all(self, round, stack)


def mean_gradient(self, round, local):
    return {"move": round.lr * local.p @ local.gradient}


def gradient_without_a_step(self, round, client):
    x, y = next(client.batches())
    g = torch.autograd.grad(client.loss(client.model(x), y), client.model.parameters())
    return {"g": torch.cat([one.flatten() for one in g])}


def step_from_answers(self, round):
    round.step(round.x * np.mean(round.ask(lambda client: client.num_rows, round.cohort)) / 100)


class Mifa(Algorithm):
    def report(self, round, local):
        self.memory.write(local.clients, round.x - local.y)
        return super().report(round, local)

    def aggregate(self, round, sums):
        return self.memory.read(round.population.ids).mean(0)


class MeanOnServer(Algorithm):
    needs_cohort = True

    def on_send(self, round, updates):
        self.state["move"] = -updates.p @ updates.delta

    def aggregate(self, round, sums):
        return self.state["move"]


# Each way out of a client, and the slots that cannot cover it.
WAYS = {
    "further terms": (method(report=with_a_norm), ON_UPDATES),
    "further tensors": (method(train_client=lambda *_: {"n": torch.ones(1)}), ON_UPDATES),
    "measuring": (method(prepare=lambda _, r: r.measure(np.arange(7), True)), ON_UPDATES),
    "each update": (Ring, ON_UPDATES),
    "a neighbour's memory": (method(on_start=gossip, on_finish=keep), ON_MEMORY),
    "all clients' memory": (method(on_start=gossip_from_all, on_finish=keep), ON_MEMORY),
    "memory on the server": (method(aggregate=mean_of_memory, on_finish=keep), ON_MEMORY),
    "weights as an answer": (
        method(prepare=lambda _, round: round.ask(weights, [0]) and None),
        ON_MEMORY - {"compress"},
    ),
    "weights and a count as an answer": (
        method(prepare=lambda _, round: round.ask(lambda c: (weights(c), c.id), [0]) and None),
        ON_MEMORY - {"compress"},
    ),
    "a step from answers": (method(run_round=step_from_answers), ON_MEMORY),
    "a gradient in place of a step": (
        method(train_client=gradient_without_a_step),
        ON_MEMORY | ON_UPDATES,
    ),
    "a reported gradient": (
        method(report=mean_gradient, needs_gradient=True),
        {"attack", "compress"},
    ),
    "a reported gradient of another name": (
        method(
            report=lambda _, round, local: {"g": local.p @ local.gradient},
            aggregate=lambda _, round, sums: round.lr * sums["g"],
            needs_gradient=True,
        ),
        ON_MEMORY | ON_UPDATES,
    ),
    "a report with weights of its own": (
        method(report=lambda _, round, local: {"move": (round.x - local.y).sum(0) / 7}),
        ON_UPDATES,
    ),
    "the cohort's updates": (MeanOnServer, {"dp_clip", "aggregator"}),
    "an answer": (method(prepare=lambda _, r: r.ask(lambda c: c.id, [0]) and None), {"dp_clip"}),
    "rows on the server": (method(prepare=lambda _, r: r.rows_of([0]) and None), {"dp_clip"}),
    "labels on the server": (
        method(prepare=lambda _, round: round.log(n=round.population.label_counts([0]).sum())),
        {"dp_clip"},
    ),
    "training twice": (TwoEdges, {"dp_clip", "buffer"}),
}


@pytest.mark.parametrize("slot", SLOTS)
@pytest.mark.parametrize("way", WAYS)
def test_each_way_is_covered_or_refused(fed, way, slot):
    algorithm, refused_by = WAYS[way]
    flags = {"model": Net(), "algorithm": algorithm, "engine": "stacked", **SLOTS[slot]}
    if slot not in refused_by:
        assert len(train(fed, **flags).metrics) == 2
        return
    key = "(extra_attackers|attack)" if slot == "extra_attackers" else slot
    with pytest.raises(FedpipeError, match=f"does not combine with `{key}: .* would bypass"):
        train(fed, **flags)


@pytest.mark.parametrize("slot", SLOTS)
def test_a_report_of_only_the_move_works_with_every_slot(fed, slot, engine):
    def halved(self, round, local):
        return {"move": Algorithm.report(self, round, local)["move"] / 2}

    def halve(self, round, updates):
        updates.delta /= 2

    flags = {"model": Net(), "engine": engine, **SLOTS[slot]}
    if slot == "dp_clip":  # whose noise would depend on the class
        flags["dp_noise"] = 0
    ours, expected = (
        train(fed, algorithm=method(**hook), **flags)
        for hook in ({"report": halved}, {"on_send": halve})
    )
    assert_close(ours.model, expected.model)
    assert ours.metrics[-1]["bytes_up"] == expected.metrics[-1]["bytes_up"]


def step_on_all_rows(self, round, stack):
    for index, client in enumerate(stack.clients):
        [(x, y)] = round.rows_of([client])
        loss = F.cross_entropy((model := round.module())(x), y)
        g = torch.cat([one.flatten() for one in torch.autograd.grad(loss, model.parameters())])
        stack.y[index] -= round.lr * g


class Flipping(Attack):
    def on_batch(self, step):
        step.target = 2 - step.target


def test_an_attack_on_data_reaches_every_way_to_the_rows(fed, engine):
    flags = {"model": Net(), "engine": engine, "batch_size": "full", "attackers": 5}
    expected = train(fed, attack="label_flip", **flags).model
    clean = train(fed, **flags | {"attackers": 0}).model
    assert (expected.out.weight - clean.out.weight).abs().max() > 0.01
    unhooked = method(on_train=lambda _, round, stack: stack.train(hooks=False))
    for algorithm in (Loop, method(on_train=step_on_all_rows), unhooked):
        assert_close(train(fed, algorithm=algorithm, attack="label_flip", **flags).model, expected)
        if algorithm is not Loop:
            with pytest.raises(FedpipeError, match="would bypass `on_batch` of the `attack`"):
                train(fed, algorithm=algorithm, attack=Flipping, **flags)
    by_hook = (train(fed, algorithm=one, attack=Flipping, **flags) for one in (Loop, "fedavg"))
    assert_close(*(result.model for result in by_hook))


def test_poison_changes_only_the_attackers_rows_and_their_label_counts(fed):
    class Stamp(Attack):
        def poison(self, rows, data, target):
            return data.where(rows[:, None] % 2 == 0, 7), target.where(rows % 2 == 0, 0)

    def look(self, round, client):
        rows = fed.split.train[client.id]
        x, y = fed.gatherer("train")(rows)
        if client.id in round.population.attackers:
            x[rows % 2 == 1], y[rows % 2 == 1] = 7, 0
        torch.testing.assert_close(next(client.rows()), (x, y))
        assert client.label_counts.tolist() == y.bincount(minlength=3).tolist()
        round.log(stamped=(x == 7).any())

    result = train(fed, algorithm=method(train_client=look), attack=Stamp, attackers=2)
    assert result.metrics[0]["stamped"] == pytest.approx(2 / 7)


def test_a_closed_form_head_learns_flipped_labels(fed):
    flipped = train(fed, algorithm="fedncm", attack="label_flip", attackers=6).metrics[-1]
    assert (
        flipped["test_accuracy"] < 0.5 < train(fed, algorithm="fedncm").metrics[-1]["test_accuracy"]
    )


@pytest.mark.parametrize(
    "algorithm, up",
    [
        (method(report=with_a_norm), 56 + 4),
        (method(report=with_a_norm, prepare=lambda _, round: round.count_bytes(up=1)), 56 + 1),
        ("scaffold", 56 + 4 * 63),
        (TwoEdges, 2 * 56),
        (Ring, 56),
    ],
)
def test_bytes_beside_a_compressed_update(fed, algorithm, up):
    flags = {"compress": "topk", "compress_args": "ratio=0.1"}
    assert train(fed, model=Net(), algorithm=algorithm, **flags).metrics[-1]["bytes_up"] == 7 * up


def test_a_robust_rule_refuses_groups_too_small_for_it(fed):
    with pytest.raises(FedpipeError, match=r"median cannot protect a `round\.train` of only 2"):
        train(fed, algorithm=TwoEdges, aggregator="median", clients_per_round=4)


def test_a_hook_that_would_be_dropped_is_refused(fed):
    class Doubling(Part):
        def on_average(self, round, move):
            return 2 * move

    votes = method(report=lambda _, round, local: {"votes": local.p @ local.y})
    with pytest.raises(FedpipeError, match=r"`on_average` of Doubling would never run"):
        train(fed, algorithm=votes, parts=[Doubling])


def test_logs_of_an_evaluation_are_kept_and_leave_with_it(fed, tmp_path):
    logging = method(on_evaluate=lambda _, round, stack: round.log(scored=stack.clients))
    assert train(fed, tmp_path, algorithm=logging, eval_every=3).metrics[-1]["scored"] == 3
    lines = train(fed, tmp_path, algorithm=logging, eval_every=3, rounds=3).metrics
    assert ["scored" in line for line in lines] == [False, False, True]


def test_measured_gradients_get_the_inputs_of_the_step_hooks(fed, engine):
    class Scaled(Algorithm):
        def prepare(self, round):
            round.log(length=round.measure(round.cohort, pooled=True).norm())

        def inputs(self, round, clients):
            return {"factor": torch.tensor(self.settings.prox_mu)}

        def on_loss(self, step, losses):
            return step.given["factor"] * losses

    flags = {"model": Net(), "algorithm": Scaled, "engine": engine}
    one, two = (train(fed, prox_mu=factor, **flags).metrics[0] for factor in (1, 2))
    assert two["length"] == pytest.approx(2 * one["length"])
    assert one["bytes_up"] == 7 * 2 * 4 * 63


def test_on_average_gets_the_move_with_its_noise(fed):
    def remember(self, round, move):
        self.state["move"] = move
        return move

    def compare(self, round, sums):
        round.log(gap=(self.state["move"] - sums["move"]).norm(), length=sums["move"].norm())
        return sums["move"]

    algorithm = method(on_average=remember, aggregate=compare)
    line = train(fed, model=Net(), algorithm=algorithm, dp_clip=1, dp_noise=99).metrics[-1]
    assert line["gap"] == 0 and line["length"] > 50


@pytest.mark.parametrize("slot", ["attack", "compress"])
@pytest.mark.parametrize("algorithm", [MeanOnServer, Mifa])
def test_the_server_may_keep_updates_that_have_passed_the_slots(fed, engine, algorithm, slot):
    flags = {"model": Net(), "engine": engine, "weighting": "uniform", **SLOTS[slot]}
    assert_close(train(fed, algorithm=algorithm, **flags).model, train(fed, **flags).model)


def test_gossip_is_noticed_in_any_round_and_in_a_stacked_loop(fed):
    def peek(self, round, client):
        self.memory.read([client.id], round.x)
        if round.number == 3:
            self.memory.read([client.id - client.id % 2], round.x)

    for algorithm in (method(on_start=late_gossip, on_finish=keep), method(train_client=peek)):
        with pytest.raises(FedpipeError, match="another's `memory`"):
            train(fed, model="linear", algorithm=algorithm, compress="topk", rounds=3)


def test_a_stacked_loop_may_count_its_labels_under_privacy(fed):
    counting = method(train_client=lambda _, round, c: round.log(n=c.label_counts.sum()))
    flags = {"model": "linear", "public_statistics": True, **SLOTS["dp_clip"]}
    assert train(fed, algorithm=counting, **flags).metrics[0]["n"] == pytest.approx(147 / 7)


@pytest.mark.parametrize(
    "write",
    [
        lambda state, client: state["models"].update({client: 1}),
        lambda state, client: state["pair"][0].append(client),
        lambda state, client: state["pair"][1].add(client),
        lambda state, client: state["counts"].fill(1),
        lambda state, client: state["models"][0].__setitem__(0, 1),
    ],
)
def test_a_client_may_not_write_into_a_value_of_the_servers_state(fed, write):
    def on_setup(self, round):
        self.state = {"models": {0: torch.zeros(1)}, "pair": ([], set()), "counts": np.zeros(7)}

    algorithm = method(on_setup=on_setup, train_client=lambda s, _, c: write(s.state, c.id))
    with pytest.raises(FedpipeError, match="a client's hook changed `state`"):
        train(fed, model=Net(), algorithm=algorithm)


def test_rows_that_on_setup_reads_are_poisoned(fed):
    class Early(Algorithm):
        def on_setup(self, round):
            [attacker] = round.population.attackers
            self.state["labels"] = next(round.rows_of([attacker]))[1]
            self.state["counts"] = round.population.label_counts([attacker])[0]

        def prepare(self, round):
            flipped = 2 - fed.gatherer("train")(fed.split.train[round.population.attackers[0]])[1]
            assert self.state["counts"].tolist() == flipped.bincount(minlength=3).tolist()
            round.log(flipped=torch.equal(self.state["labels"], flipped))

    assert train(fed, algorithm=Early, attack="label_flip", attackers=1).metrics[0]["flipped"]


def test_trial_calls_of_report_leave_no_trace(fed):
    class Counting(Algorithm):
        def report(self, round, local):
            self.state.setdefault("calls", []).append(round.number)
            return super().report(round, local)

        def aggregate(self, round, sums):
            round.log(calls=len(self.state["calls"]))
            return sums["move"]

    lines = train(fed, algorithm=Counting, attack="ipm", attackers=1).metrics
    assert [line["calls"] for line in lines] == [1, 2]
