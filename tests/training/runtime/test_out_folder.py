"""`run` on a folder that holds something: edited code, other inputs, more or fewer rounds."""

import importlib
import json
import os
import runpy
import signal
import sys
import warnings

import pytest

from fedpipe.errors import FedpipeError, Stopped
from fedpipe.training import Algorithm
from fedpipe.training.runtime import staleness
from tests.training.support import assert_same_model, assert_same_run, read_record, train

METHOD = """
from fedpipe.training import Algorithm

SCALE = 1.0


def helper(move):
    return 1.0 * move


class Mine(Algorithm):
    def aggregate(self, round, sums):
        return SCALE * helper(sums["move"]) / 1.0
"""
SCRIPT = f"{METHOD}\nresult = train(algorithm=Mine, rounds=2)\n"
HALVING = [("/ 1.0", "/ 2.0"), ("1.0 * move", "0.5 * move"), ("SCALE = 1.0", "SCALE = 0.5")]


@pytest.fixture
def split(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tiny("features")
    sys.modules.pop("mine", None)


@pytest.fixture(params=["script", "notebook"])
def execute(request, split, tmp_path, monkeypatch):
    def execute(source):
        given = {"train": lambda **flags: train(split, "out", **flags)}
        if request.param == "script":
            (tmp_path / "script.py").write_text(source)
            return runpy.run_path("script.py", given, "__main__")["result"]
        monkeypatch.setitem(sys.modules, "__main__", main := type(sys)("__main__"))
        vars(main).update(given)
        exec(compile(source, "<cell 1>", "exec"), vars(main))
        return main.result

    return execute


def set_aside(folder):
    return [json.loads(file.read_text()) for file in sorted(folder.glob("stale/*/run.json"))]


@pytest.mark.parametrize("old, new", HALVING)
def test_an_edit_to_the_class_trains_again_and_keeps_the_old_run(split, execute, old, new):
    first = execute(SCRIPT)
    before = read_record(first.out)
    assert_same_model(execute(SCRIPT.replace(old, new)).model, train(split, server_lr=0.5).model, 0)
    assert set_aside(first.out) == [before]
    assert execute(SCRIPT).metrics == first.metrics  # with their timings, so it was taken back


@pytest.mark.parametrize(
    "above, within, factor",
    [
        ("class Config:\n    scale = 1.0", "pass", "Config.scale"),
        ("", "rates = [0, 1.0, 1.0]", "self.rates[round.number]"),
        ("RANK = 1.0", "pass", "RANK"),
        ("LABEL = 1.0", "pass", "LABEL"),
        ("CONFIG = {'rank': 1.0}", "pass", "CONFIG['rank']"),
        ("import math\nwhole = math.ceil if 1.0 == 1 else math.floor", "pass", "(1 + whole(.5))/2"),
        ("kind = int if 1.0 == 1 else float", "pass", "1 - kind(0.5)"),
        ("", "def scale(self, by=1.0): return by", "self.scale()"),
    ],
)
def test_a_value_that_the_class_names_is_part_of_it(split, execute, above, within, factor):
    source = f"""{above}
from fedpipe.training import Algorithm
def make():
    class Mine(Algorithm):
        {within}
        def aggregate(self, round, sums): return ({factor}) * sums["move"]
    return Mine
result = train(algorithm=make(), rounds=2)"""
    assert_same_model(execute(source).model, train(split).model, 0)
    halved = execute(source.replace("1.0", "0.5"))
    assert_same_model(halved.model, train(split, server_lr=0.5).model, 0)


def test_a_schedule_over_the_scripts_own_rounds_starts_again_for_more(split, execute):
    source = """
from argparse import Namespace
from fedpipe.training import Algorithm
args = Namespace(rounds=1)
class Mine(Algorithm):
    def aggregate(self, round, sums): return sums["move"] / args.rounds
result = train(algorithm=Mine, rounds=args.rounds)"""
    execute(source)
    longer = execute(source.replace("rounds=1", "rounds=2"))
    assert_same_model(longer.model, train(split, server_lr=0.5).model, 0)


@pytest.mark.parametrize("name", ["rank", "label"])
def test_an_objects_own_rank_or_label_is_a_setting(split, name):
    def method(value):
        setattr(made := Algorithm(), name, value)
        return made

    train(split, "out", algorithm=method(4))
    with pytest.raises(FedpipeError, match=f"algorithm.{name} was 4 and is now 8"):
        train(split, "out", algorithm=method(8))


def test_more_rounds_or_a_comment_in_the_script_are_no_edit(execute):
    first = execute(SCRIPT)
    longer = execute(f"# A comment\n{SCRIPT}".replace("rounds=2", "rounds=3"))
    assert (longer.metrics[:2], len(longer.metrics), set_aside(first.out)) == (first.metrics, 3, [])


def test_a_warning_or_a_log_of_the_method_is_no_input(execute):
    noisy = """
        import warnings; warnings.warn("this reads the script, to show its line")
        open("log.txt", "a").write("more"); open("log.txt").read(); calls.append(1)
        return SCALE"""
    source = "calls = []\n" + SCRIPT.replace("\n        return SCALE", noisy)
    source += "again = train(algorithm=Mine, rounds=2)\nassert again.metrics == result.metrics"
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = lambda *arguments, **_: warnings.formatwarning(*arguments[:4])
        first = execute(source)
        assert execute(source.replace("rounds=2", "rounds=3")).metrics[:2] == first.metrics


@pytest.mark.parametrize(
    "name, text, reading",
    [
        ("scale.json", "1.0", '__import__("json").load(open("scale.json"))'),
        ("scale.txt", "1.0", 'float(__import__("numpy").loadtxt("scale.txt"))'),
        ("scale.py", "x = 1.0", '__import__("runpy").run_path("scale.py")["x"]'),
    ],
)
def test_a_file_that_the_method_reads_is_an_input(split, execute, tmp_path, name, text, reading):
    source = SCRIPT.replace("return SCALE", f"return {reading}")
    (tmp_path / name).write_text(text)
    first = execute(source)
    assert list(read_record(first.out)["code"]) == [f"./{name}"]
    assert execute(source).metrics == first.metrics
    (tmp_path / name).write_text(text.replace("1.0", "0.5"))
    assert_same_model(execute(source).model, train(split, server_lr=0.5).model, 0)


def test_a_module_counts_as_it_ran_even_if_its_file_was_edited_before(split, tmp_path):
    (tmp_path / "mine.py").write_text(METHOD)
    mine = importlib.import_module("mine")
    (tmp_path / "mine.py").write_text(METHOD.replace(*HALVING[0]))
    assert_same_model(train(split, "out", algorithm=mine.Mine).model, train(split).model, 0)
    importlib.reload(mine)
    halved = train(split, "out", algorithm="mine:Mine")
    assert_same_model(halved.model, train(split, server_lr=0.5).model, 0)


def test_a_method_that_reads_the_rounds_starts_again_for_more(split, tmp_path):
    class Annealed(Algorithm):
        def aggregate(self, round, sums):
            return (1 - round.number / (self.settings.rounds + 1)) * sums["move"]

    for out, rounds in (("out", 2), ("out", 4), ("whole", 4)):
        train(split, out, algorithm=Annealed, rounds=rounds)
    assert_same_run(tmp_path / "out", tmp_path / "whole")


def test_an_extension_has_the_evaluations_of_an_unbroken_run(split, tmp_path):
    for out, rounds in (("out", 2), ("out", 4), ("whole", 4)):
        train(split, out, rounds=rounds, eval_every=3)
    assert_same_run(tmp_path / "out", tmp_path / "whole")
    assert not (tmp_path / "out/stale").exists()


class Mishap(Algorithm):
    def aggregate(self, round, sums):
        if round.number == 5 and os.environ.get("MISHAP") == "stop":
            signal.raise_signal(signal.SIGTERM)
        is_lost = round.number == 5 and os.environ.get("MISHAP") == "diverge"
        return sums["move"] * (float("nan") if is_lost else 1)


@pytest.mark.parametrize("rounds", [2, 3, 5, 6])
@pytest.mark.parametrize("mishap", ["stop", "diverge"])
def test_an_extension_that_does_not_end_loses_nothing(split, tmp_path, monkeypatch, mishap, rounds):
    flags = {"algorithm": Mishap, "eval_every": 2}
    first, model = train(split, "out", **flags), tmp_path / "out/model.pt"
    before = model.read_bytes()
    with (
        monkeypatch.context() as patch,
        pytest.raises(Stopped if mishap == "stop" else FedpipeError),
    ):
        patch.setenv("MISHAP", mishap)
        train(split, "out", rounds=9, **flags)
    assert model.read_bytes() == before
    if mishap == "diverge" and rounds >= 5:
        with pytest.raises(FedpipeError, match="diverged in round 5"):
            train(split, "out", rounds=rounds, **flags)
        return
    assert train(split, "out", rounds=rounds, **flags).metrics[:2] == first.metrics
    train(split, "whole", rounds=rounds, **flags)
    assert_same_run(tmp_path / "out", tmp_path / "whole")


def test_a_running_runs_checkpoints_do_not_grow_with_its_rounds(split, tmp_path):
    class Measuring(Algorithm):
        def prepare(self, round):
            if round.number > 1:
                sizes.append((tmp_path / "out/checkpoint.pt").stat().st_size)

    sizes = []
    result = train(split, "out", model="linear", algorithm=Measuring, rounds=20, checkpoint_every=1)
    assert max(sizes) - min(sizes) < 100
    (tmp_path / "out/metrics.jsonl").unlink()  # the last checkpoint has them all
    again = train(split, "out", model="linear", algorithm=Measuring, rounds=20, checkpoint_every=1)
    assert again.metrics == result.metrics


@pytest.mark.parametrize(
    "release, edited, corrected, is_kept",
    [
        ("same", "methods.algorithms.fedprox", None, False),
        ("same", "api.algorithm", None, False),
        ("same", "models.dense", None, False),
        ("same", "tasks.labelled", None, False),
        ("same", "tasks.survival", None, True),
        ("same", "methods.algorithms.scaffold", None, True),
        ("next", "methods.algorithms.fedprox", None, True),
        ("next", None, "algorithm fedprox", False),
        ("next", None, "algorithm scaffold", True),
    ],
)
def test_a_built_in_part_makes_stale_only_its_own_runs(
    split, monkeypatch, request, release, edited, corrected, is_kept
):
    first = train(split, "out", algorithm="fedprox")
    if release == "next":
        monkeypatch.setattr("fedpipe.training.runtime.staleness.__version__", "9.9")
    if edited:
        monkeypatch.setitem(staleness._SOURCES, edited, staleness._SOURCES[edited] + b"#")
    if corrected:
        monkeypatch.setitem(staleness.RESULTS_VERSIONS, corrected, 2)
    staleness._sha256.cache_clear()
    request.addfinalizer(staleness._sha256.cache_clear)
    assert (train(split, "out", algorithm="fedprox").metrics == first.metrics) == is_kept
