"""Each method, alone and in combinations, against a float64 loop written from its definition."""

import numpy as np
import pytest
import scipy.stats
import torch
from torch import nn

from fedpipe.partition.client_test_sets import matching_test_sets
from fedpipe.training import Part
from tests.training.methods.plain import SECRET, Net, Plain, assert_close, batches, hits
from tests.training.support import read_record, train

COHORTS = [[0, 1, 2, 4], [1, 2, 3, 5], [0, 1, 2, 3, 4, 5]]  # the last client never trains
DECAY = {"momentum": 0.5, "weight_decay": 0.05}
KEPT = {"head": ("out",), "norm": ("norm",), "all": ("",), "hidden.bias": ("hidden.bias",)}
KEPT_BY = {"fedper": "head", "fedrep": "head", "fedbn": "norm", "local": "all"}
ARGS = {
    "feddyn": {"alpha": 0.3},
    "fedsam": {"rho": 0.2},
    "moon": {"mu": 2, "tau": 0.3},
    "fedlc": {"tau": 0.7},
    "dshb": {"beta": 0.6},
    "fedrep": {"head_epochs": 2},
    "ditto": {"lam": 0.4},
    "sign_flip": {"scale": 3},
    "gaussian": {"sigma": 0.1},
    "ipm": {"scale": 1.5},
    "alie": {"z": 0.8},
    "topk": {"ratio": 0.2},
    "qsgd": {"levels": 3, "bucket": 16},
}
NEW_ALGORITHMS = ["feddyn", "fedsam", "moon", "fedlc", "dshb", *KEPT_BY, "ditto"]


class Cohorts(Part):
    def on_setup(self, round):
        self.seen, self.attackers = [], round.population.attackers.tolist()

    def prepare(self, round):
        self.seen.append(round.cohort.tolist())


def both(fed, model, out=None, combine=None, cohorts=COHORTS, **flags):
    """Return the result of a run, and the plain loop after the same cohorts."""
    arguments = {}
    for slot in ("algorithm", "attack", "compress"):
        if flags.get(slot) in ARGS:
            arguments |= flags.setdefault(f"{slot}_args", ARGS[flags[slot]])
    watcher = Cohorts()
    result = train(
        fed, out, model=model, cohorts=cohorts, rounds=3, lr=0.1, parts=[watcher], **flags
    )
    selectors = flags.get("personal"), KEPT_BY.get(flags.get("algorithm"))
    same = "algorithm", "momentum", "weight_decay", "local_opt", "weighting", "attack", "compress"
    plain = Plain(
        fed,
        model,
        args=arguments,
        kept=tuple(prefix for selector in selectors if selector for prefix in KEPT[selector]),
        attacking=watcher.attackers,
        combine=combine,
        **{key: flags[key] for key in same if key in flags},
    )
    if "dp_clip" in flags:
        plain.dp = flags["dp_clip"], flags["dp_noise"], flags["clients_per_round"]
    return result, plain.run(watcher.seen)


def assert_agree(fed, result, plain):
    assert_close(result.model, plain.model)
    gather, right = fed.gatherer("test"), []
    for client in range(fed.num_clients):
        assert_close(result.personal_model(client), plain.scored_model(client))
        right.append(hits(plain.scored_model(client), gather, fed.split.test[client]))
    honest = [client for client in range(fed.num_clients) if client not in plain.attacking]
    right, rows, last = np.array(right)[honest], fed.split.test.sizes[honest], result.metrics[-1]
    assert last["personal_accuracy"] == right.sum() / rows.sum()
    assert last["personal_accuracy_worst_tenth"] == min(right / rows)
    servers = [hits(plain.model, gather, fed.split.test[client]) for client in honest]
    assert last["client_accuracy_mean"] == pytest.approx(np.mean(servers / rows))


@pytest.mark.parametrize("personal", [None, "hidden.bias"])
@pytest.mark.parametrize("algorithm", NEW_ALGORITHMS)
def test_algorithms(fed, tmp_path, engine, algorithm, personal):
    flags = DECAY | ({"momentum": 0} if algorithm == "dshb" else {})
    result, plain = both(
        fed, Net(), tmp_path, algorithm=algorithm, personal=personal, engine=engine, **flags
    )
    assert read_record(tmp_path)["engine"]["name"] == engine
    assert_agree(fed, result, plain)


@pytest.mark.parametrize("algorithm", NEW_ALGORITHMS)
def test_algorithms_with_running_statistics(fed, algorithm):
    assert_agree(fed, *both(fed, Net(nn.BatchNorm1d), algorithm=algorithm, weight_decay=0.05))


@pytest.mark.parametrize("algorithm", ["fedavg", "fedrep", "fedsam", "feddyn"])
@pytest.mark.parametrize("local_opt", ["adam", "adamw"])
def test_local_optimizers_are_torchs(fed, engine, local_opt, algorithm):
    flags = {"local_opt": local_opt, "algorithm": algorithm, "weight_decay": 0.05}
    assert_agree(fed, *both(fed, Net(), engine=engine, **flags))


@pytest.mark.parametrize(
    "flags",
    [
        *({"attack": name} for name in ("label_flip", "sign_flip", "gaussian", "ipm", "alie")),
        *({"attack": name, "extra_attackers": True} for name in ("gaussian", "ipm", "alie")),
        {"attack": "label_flip", "algorithm": "fedlc"},
        {"attack": "label_flip", "algorithm": "ditto"},
        {"attack": "alie", "algorithm": "feddyn", "compress": "topk"},
        {"attack": "ipm", "extra_attackers": True, "compress": "topk", "personal": "head"},
    ],
    ids=str,
)
def test_attacks(fed, engine, flags):
    result, plain = both(fed, Net(), engine=engine, attackers=2, **flags)
    assert len(plain.attacking) == 2
    assert_agree(fed, result, plain)


@pytest.mark.parametrize(
    "flags",
    [
        {"compress": "topk"},
        {"compress": "topk", "compress_args": {"ratio": 0.3, "feedback": False}},
        {"compress": "qsgd"},
        {"compress": "qsgd", "algorithm": "fedper"},
        {"compress": "topk", "algorithm": "feddyn"},
    ],
    ids=str,
)
def test_compression(fed, engine, flags):
    assert_agree(fed, *both(fed, Net(), engine=engine, **flags))


@pytest.mark.parametrize("algorithm", ["fedavg", "dshb", "fedper"])
@pytest.mark.parametrize(
    "aggregator, combine",
    [
        ("median", lambda deltas: np.median(deltas, axis=0)),
        ("trimmed_mean", lambda deltas: scipy.stats.trim_mean(deltas, 1.01 / len(deltas))),
    ],
)
def test_a_robust_rule_gets_the_whole_cohort(fed, engine, algorithm, aggregator, combine):
    flags = {"attack": "alie", "attackers": 1, "aggregator": aggregator, "algorithm": algorithm}
    on_tensors = lambda deltas: torch.from_numpy(combine(deltas.numpy()))  # noqa: E731
    assert_agree(fed, *both(fed, Net(), combine=on_tensors, engine=engine, **flags))


@pytest.mark.parametrize(
    "flags",
    [{}, {"algorithm": "fedper"}, {"compress": "topk"}, {"attack": "sign_flip", "attackers": 3}],
    ids=str,
)
def test_privacy(fed, engine, flags, monkeypatch):
    monkeypatch.setattr("fedpipe.training.runtime.runner._secret", lambda *_: SECRET)
    private = {"dp_clip": 0.15, "dp_noise": 0.7, "clients_per_round": 4}
    assert_agree(fed, *both(fed, Net(), cohorts=None, engine=engine, **private, **flags))


def test_fine_tuning_scores_a_copy_and_leaves_training_alone(fed, engine):
    flags = {"algorithm": "fedper", "engine": engine, **DECAY}
    result, plain = both(fed, Net(), finetune_epochs=2, **flags)
    untuned, _ = both(fed, Net(), **flags)
    assert_close(result.model, untuned.model, 0)
    assert_close(result.personal_model(1), untuned.personal_model(1), 0)

    labels, val = fed.data.parts["train"].labels, fed.split.val
    val_sets = matching_test_sets(labels, fed.split.train, labels[val])
    for client, row in enumerate(result.clients):
        model = plain.local_model(client)
        plain.descend(model, model.parameters(), batches(fed, client, 3, "fine-tuning", epochs=2))
        right = hits(model, fed.gatherer("test"), fed.split.test[client])
        assert row["personal_accuracy"] == right / row["test_rows"]
        if len(rows := val[val_sets[client]]):
            right = hits(model, fed.gatherer("train"), rows)
            assert row["val_personal_accuracy"] == right / len(rows)
    assert result.metrics[-1]["personal_accuracy"] != untuned.metrics[-1]["personal_accuracy"]
