"""One rank, two ranks and an interrupted run give the same bits, for every part and many mixes."""

import os
import random

import pytest
import torch

from fedpipe.errors import FedpipeError
from fedpipe.training import Algorithm, check
from fedpipe.training.runtime.conformance import check_all
from fedpipe.training.settings.requirements import check_clients
from fedpipe.training.settings.resolve import applies, resolve_settings
from fedpipe.training.settings.slots import SLOTS
from tests.tasks import task_split
from tests.training.methods.algorithms.small_models import stackable, with_statistics
from tests.training.methods.algorithms.test_rounds import CHECKED
from tests.training.methods.published import (
    Clusters,
    Distilled,
    KeptAdam,
    Loop,
    Prototypes,
    Ring,
    ShiftedBase,
    TwoEdges,
)
from tests.training.methods.test_contract import Noisy, Stateful
from tests.training.test_own_task import Ranking

pytestmark = pytest.mark.slow

NEEDS = {
    "attack": {"attackers": 2},
    "centered_clipping": {"aggregator_args": {"tau": 0.1}},
    "trimmed_mean": {"aggregator_args": {"f": 1}},
    "periodic": {"sampling_param": [5, 2]},
}
EXTRAS = [
    {"personal": "head"},
    {"finetune_epochs": 1},
    {"unseen_clients": 0.2},
    {"dp_clip": 0.1, "dp_noise": 0.5},
    {"buffer": 3, "speed_sigma": 1},
    {"attack": "alie", "attackers": 2, "extra_attackers": True},
    {"aggregator": "median", "aggregator_args": {"mix": True, "clip": 0.1, "f": 1}},
    {
        "algorithm": "scaffold",
        "algorithm_args": {"corrections": "plain"},
        "init_corrections": True,
    },
]
# Defined elsewhere, as each process of each case imports its model's file, and this one is slow.
WAYS = [
    {"model": stackable, "engine": "stacked", "stack_size": 2},
    {"model": stackable, "engine": "sequential"},
    {"model": with_statistics},
]
SINGLE = [
    {slot: name, **NEEDS.get(slot, {}), **NEEDS.get(name, {})}
    for slot, (built_in, _) in SLOTS.items()
    for name in built_in
    if name not in ("backdoor", "fltrust", "rlr", "power_of_choice")  # checked together, below
    if name not in ("fed3r", "fedncm")  # their one round leaves nothing to interrupt
    if name not in CHECKED
] + EXTRAS


def mixes(count):
    rng = random.Random(0)
    while count:
        flags = {
            k: v for one in rng.sample(SINGLE, 4) + rng.sample(EXTRAS, 1) for k, v in one.items()
        }
        flags = {key: value for key, value in flags.items() if applies(key, flags)}
        try:
            check_clients(resolve_settings({"clients_per_round": 4, **flags}), 7)
        except FedpipeError:
            continue
        count -= 1
        yield flags


def built_in_cases():
    for index, flags in enumerate([*SINGLE, *mixes(16)]):
        # Privacy refuses running statistics.
        way = WAYS[index % (2 if "dp_clip" in flags else 3)]
        yield {"batch_size": 16, "clients_per_round": 4, **way, **flags}


def faulty(fed, cases):
    faults = check_all([(fed.split.path, flags) for flags in cases])
    return [(flags, fault) for flags, fault in zip(cases, faults, strict=True) if fault]


def test_every_built_in_and_a_few_combinations(fed):
    cases = list(built_in_cases())[: len(SINGLE) + 4]
    cases += [way | {"algorithm": own} for way in WAYS for own in (Noisy, Stateful)]
    assert faulty(fed, cases) == []


@pytest.mark.long
def test_further_combinations(fed):
    assert faulty(fed, list(built_in_cases())[len(SINGLE) + 4 :]) == []


def test_own_loops_rounds_and_tasks(fed, tmp_path):
    cases = [
        way | {"algorithm": own} for way in WAYS[::2] for own in (KeptAdam, TwoEdges, Clusters)
    ]
    cases += [
        {"algorithm": Ring, "compress": "topk", "attack": "ipm", "attackers": 1},
        {"algorithm": Prototypes, "model": "linear", "clients_per_round": 1},
        {"algorithm": KeptAdam, "buffer": 9, "speed_sigma": 1, "lr_schedule": "cosine"},
        {"algorithm": Loop, "dp_clip": 0.1, "dp_noise": 0.5, "model": stackable},
        {"algorithm": ShiftedBase, "model": stackable, "freeze": "0"},
    ]
    cases = [(fed.split.path, {"batch_size": 16, **flags}) for flags in cases]
    split = task_split(tmp_path, "regression", server_rows=40)
    cases.append((split, {"algorithm": Distilled, "task": Ranking, "personal": "head"}))
    assert check_all(cases) == [None] * len(cases)


def test_backdoors_their_defences_chosen_cohorts_and_record_level_privacy(pictures):
    flags = {"model": "mlp", "model_args": {"hidden": [4], "dropout": 0.2}, "batch_size": 16}
    flags |= {"attack": "backdoor", "attackers": 2, "attack_args": {"first_round": 3, "scale": 2}}
    chosen = {"sampling": "power_of_choice", "clients_per_round": 3, "client_dropout": 0.3}
    private = {"dp_level": "record", "dp_clip": 1, "dp_noise": 1, "buffer": 4, "speed_sigma": 1}
    private |= {"aggregator": "rlr", "aggregator_args": {"threshold": 2}}
    cases = flags | chosen | {"aggregator": "fltrust"}, flags | private
    assert check_all([(pictures.split.path, one) for one in cases]) == [None, None]


def test_check_passes_a_class_that_no_other_process_could_import(fed):
    class Local(Algorithm):
        def aggregate(self, round, sums):
            return sums["move"] + 0.01 * round.normal("mine", len(round.x))

    check(fed, algorithm=Local)
    with pytest.raises(FedpipeError, match=r"on one rank failed: `lr` must be"):
        check(fed, algorithm=Local, lr=-1)


def test_check_finds_what_is_not_repeatable(fed):
    class Forgetful(Algorithm):
        total = 0

        def aggregate(self, round, sums):
            self.total = self.total / 2 + sums["move"]
            return self.total

    class CountsOnItsRank(Algorithm):
        n = 0

        def on_finish(self, round, stack):
            self.n += int(stack.clients.sum())

        def aggregate(self, round, sums):
            return sums["move"] / self.n

    class Unseeded(Algorithm):
        def on_finish(self, round, stack):
            stack.y += torch.tensor(list(os.urandom(4))).sum() * 1e-6

    kinds = Forgetful, CountsOnItsRank, Unseeded
    faults = check_all([(fed.split.path, {"algorithm": kind}) for kind in kinds])
    assert "interrupted and resumed differs" in faults[0] and "of round 2" in faults[0]
    assert "two ranks failed: the ranks' models differ after round 1" in faults[1]
    assert "two ranks differs" in faults[2]
