"""Nothing finished is redone: longer runs go on from shorter ones, and old ones come back."""

import shutil
from itertools import combinations

import pytest

from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.folder_names import may_differ_in_rounds_alone
from fedpipe.pipeline.planner import plan_jobs
from fedpipe.report.verify import verify
from tests.pipeline.configs import QUICK, build, config, metrics, record, runs, stale

ALGORITHMS = """
from fedpipe.training import Algorithm

class Halved(Algorithm):
    def aggregate(self, round, sums):
        return sums["move"] / 2

class Annealed(Algorithm):
    def aggregate(self, round, sums):
        return sums["move"] * (1 - round.number / (self.settings.rounds + 1))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(ALGORITHMS)


def train(results="results", **flags):
    jobs = build(config("fashion", results=results, train=QUICK | flags))
    return [job.output.parent for job in jobs if job.stage == "train"]


def contents(run):
    return {file.name: file.read_bytes() for file in run.iterdir()}


def assert_as_unbroken(run, **flags):
    (whole,) = train("unbroken", **flags)
    assert metrics(run, timed=False) == metrics(whole, timed=False)
    assert (run / "model.pt").read_bytes() == (whole / "model.pt").read_bytes()
    assert record(run) == record(whole)


def shared_rounds(one, other):
    return sum(
        a["seconds"] == b["seconds"] for a, b in zip(metrics(one), metrics(other), strict=False)
    )


@pytest.mark.parametrize(
    "flags",
    [
        {"eval_every": 3},  # the shorter run's last round is scored only in the shorter run
        {"eval_every": 2, "algorithm": "scaffold", "server_opt": "adam", "clients_per_round": 2},
        {"algorithm": "mine:Halved", "model": "mlp", "model_args": {"hidden": 8}},
    ],
    ids=["scored rounds", "state", "a hashed name"],
)
def test_more_rounds_go_on_from_the_shorter_run_which_stays(flags):
    (shorter,) = train(rounds=4, **flags)
    before = contents(shorter)
    (longer,) = train(rounds=7, **flags)
    assert shared_rounds(shorter, longer) == 4
    assert_as_unbroken(longer, rounds=7, **flags)
    assert contents(shorter) == before
    assert verify(shorter.parents[4]).errors == []


def test_the_longest_of_the_shorter_runs_is_taken_and_no_other_run():
    train(rounds=[2, 5, 30])
    train(rounds=9, lr=0.1)
    (longer,) = train(rounds=20)  # the default, which the folder's name leaves out
    others = [run for run in runs(longer.parents[5]) if run != longer]
    assert sorted(shared_rounds(run, longer) for run in others) == [0, 2, 5, 5]
    assert_as_unbroken(longer, rounds=20)


def test_an_algorithm_with_a_schedule_over_the_rounds_starts_anew():
    (shorter,) = train(rounds=3, algorithm="mine:Annealed")
    (longer,) = train(rounds=5, algorithm="mine:Annealed")
    assert shared_rounds(shorter, longer) == 0
    assert_as_unbroken(longer, rounds=5, algorithm="mine:Annealed")


@pytest.mark.parametrize("change", ["code", "no checkpoint", "damaged checkpoint"])
def test_a_shorter_run_that_cannot_be_trusted_is_passed_over(tmp_path, change):
    (shorter,) = train(rounds=3, algorithm="mine:Halved")
    if change == "code":
        (tmp_path / "mine.py").write_text(ALGORITHMS.replace("/ 2", "/ 3"))
    elif change == "no checkpoint":
        (shorter / "checkpoint.pt").unlink()
    else:
        (shorter / "checkpoint.pt").write_bytes(b"half")
    (longer,) = train(rounds=5, algorithm="mine:Halved")
    assert shared_rounds(shorter, longer) == 0
    assert_as_unbroken(longer, rounds=5, algorithm="mine:Halved")


def test_names_never_hide_a_shorter_run():
    flags = {"rounds": [3, 20, 1000], "model": ["mlp", "mine:Halved"], "weight_decay": [0, 1e-4]}
    flags |= {"milestones": [[1], [*range(1, 30)]], "clip": [None, 1], "batch_size": [32, 1024]}
    jobs = list(plan_jobs(check_config(config("fashion", train=flags))).values())
    for one, other in combinations([job for job in jobs if job.stage == "train"], 2):
        if one.params | {"rounds": 0} == other.params | {"rounds": 0}:
            assert may_differ_in_rounds_alone(one.output.parts[-3], other.output.parts[-3])
    assert not may_differ_in_rounds_alone("fedavg_lr-0.1_rounds-3", "fedavg_lr-0.2_rounds-5")


def test_going_back_to_earlier_data_takes_its_runs_back(tmp_path):
    def built(marks):
        build(config("pairs", pairs={"marks": marks}, train=QUICK | {"model": "bow"}))
        return contents(runs(tmp_path)[0])

    first, second = built("both"), built("none")
    assert first["model.pt"] != second["model.pt"]
    assert [built("both"), built("none"), built("both")] == [first, second, first]
    assert list(map(contents, stale(tmp_path))) == [second]


def test_going_back_to_earlier_code_takes_its_run_back_or_goes_on_from_it(tmp_path):
    (run,) = train(algorithm="mine:Halved")
    first, kept = contents(run), shutil.copytree(run, tmp_path / "kept")
    (tmp_path / "mine.py").write_text(ALGORITHMS.replace("/ 2", "/ 3"))
    train(algorithm="mine:Halved")
    (tmp_path / "mine.py").write_text(ALGORITHMS)
    (longer,) = train(algorithm="mine:Halved", rounds=3)
    assert shared_rounds(kept, longer) == 2
    train(algorithm="mine:Halved")
    assert contents(run) == first


def test_a_damaged_run_is_not_taken_back(tmp_path):
    (run,) = train()
    model = (run / "model.pt").read_bytes()
    (run / "model.pt").write_bytes(model[:-1])
    (run / "done").unlink()
    train()
    assert (run / "model.pt").read_bytes() == model
    assert len(stale(tmp_path)) == 1
