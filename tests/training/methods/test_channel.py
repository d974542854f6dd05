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
