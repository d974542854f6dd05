"""The keys `lr_schedule` and `parts`."""

import pytest
import torch

from fedpipe import FedpipeError
from fedpipe.training import Algorithm, Part
from tests.training.methods.plain import Net, assert_close
from tests.training.support import read_record, train

SCHEDULERS = torch.optim.lr_scheduler


class Rate(Part):
    def prepare(self, round):
        round.log(lr=round.lr)


class Later(Part):
    def prepare(self, round):
        round.log(lr=-1)


def halving(round, rounds):
    return 0.5 ** (round - 1)


@pytest.mark.parametrize(
    "name, scheduler",
    [
        ("cosine", lambda optimizer: SCHEDULERS.CosineAnnealingLR(optimizer, 5)),
        ("linear", lambda optimizer: SCHEDULERS.LinearLR(optimizer, 1, 0, 5)),
        (
            "inverse_sqrt",
            lambda optimizer: SCHEDULERS.LambdaLR(optimizer, lambda t: (1 + t) ** -0.5),
        ),
        (f"{__name__}:halving", lambda optimizer: SCHEDULERS.ExponentialLR(optimizer, 0.5)),
    ],
)
def test_a_schedule_is_torchs(tiny, name, scheduler):
    lines = train(tiny("features"), lr_schedule=name, parts=[Rate], rounds=5).metrics
    steps = scheduler(optimizer := torch.optim.SGD([torch.zeros(1)], 0.05))
    for line in lines:
        assert line["lr"] == pytest.approx(steps.get_last_lr()[0])
        optimizer.step()
        steps.step()


@pytest.mark.parametrize(
    "flags",
    [{"algorithm": "scaffold", "clip": 0.01}, {"algorithm": "minibatch"}, {"local_opt": "adamw"}],
)
def test_a_schedule_acts_as_milestones_do(tiny, flags):
    flags |= {"model": Net(), "rounds": 3, "weight_decay": 0.1}
    ours = train(tiny("features"), lr_schedule=halving, **flags)
    assert_close(ours.model, train(tiny("features"), milestones=[1, 2], decay=0.5, **flags).model)


def test_only_a_schedule_without_an_end_can_be_extended(tiny, tmp_path):
    for name in ("inverse_sqrt", "cosine"):
        train(tiny("features"), tmp_path / name, lr_schedule=name)
    longer = train(
        tiny("features"), tmp_path / "inverse_sqrt", lr_schedule="inverse_sqrt", rounds=3
    )
    assert_close(longer.model, train(tiny("features"), lr_schedule="inverse_sqrt", rounds=3).model)
    with pytest.raises(FedpipeError, match="--rounds was 2 and is now 3"):
        train(tiny("features"), tmp_path / "cosine", lr_schedule="cosine", rounds=3)


@pytest.mark.parametrize(
    "schedule, words",
    [
        (lambda round, rounds: 1 - round, "gives -1 in round 2"),
        (lambda round, rounds: 1 / (rounds - round), r"round 2 failed at .*parts\.py:\d+"),
        (lambda round: 1, r"failed at .*parts\.py:\d+: TypeError"),
        (f"{__name__}:halfing", "Did you mean 'halving'"),
        ("cosin", "`lr_schedule`"),
    ],
)
def test_a_bad_schedule_is_refused_before_any_round(tiny, tmp_path, schedule, words):
    with pytest.raises(FedpipeError, match=words):
        train(tiny("features"), tmp_path, lr_schedule=schedule)
    assert not (tmp_path / "run.json").exists()


def test_parts_by_name_run_in_their_order(tiny, tmp_path):
    names = [f"{__name__}:{name}" for name in ("Rate", "Later")]
    assert train(tiny("features"), tmp_path, parts=",".join(names)).metrics[0]["lr"] == -1
    assert read_record(tmp_path)["settings"]["parts"] == names
    assert train(tiny("features"), parts=names[::-1]).metrics[0]["lr"] == 0.05
    with pytest.raises(FedpipeError, match=r"subclass of fedpipe\.training\.Part"):
        train(tiny("features"), parts=f"{__name__}:halving")


@pytest.mark.parametrize(
    "base, name, value",
    [
        (Part, "train_client", lambda *_: None),
        (Part, "personal_parameters", ["head"]),
        (Algorithm, "aggregate", lambda self, round, sums: Algorithm.aggregate(self, round, sums)),
    ],
)
def test_what_only_an_algorithm_has_is_refused_on_a_part(tiny, base, name, value):
    with pytest.raises(FedpipeError, match=rf"`{name}` of Own would have no effect in `parts"):
        train(tiny("features"), parts=[type("Own", (base,), {name: value})])


def test_a_part_may_be_an_algorithm_or_have_a_helper_named_like_its_hook(tiny):
    class Reporting(Part):
        def report(self, round):
            round.log(reported=1)

        def prepare(self, round):
            self.report(round)

    parts = [Reporting, type("Own", (Rate, Algorithm), {})]
    assert {"reported", "lr"} < train(tiny("features"), parts=parts).metrics[0].keys()
