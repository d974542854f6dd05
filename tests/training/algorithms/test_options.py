"""A built-in algorithm's options follow from its file and its line in ALGORITHMS."""

import subprocess
import sys
from typing import ClassVar

import pytest

from fedpipe.options import Number, Option
from fedpipe.training import Algorithm, settings
from tests.samples import ROOT
from tests.training.support import read_record

# In a process of its own, because the table is read once, when `settings` is imported.
WITH_A_NEW_ALGORITHM = """
import sys
from fedpipe.training.algorithms import ALGORITHMS

ALGORITHMS["fedshrink"] = "tests.training.algorithms.fedshrink:FedShrink"

from fedpipe.pipeline.config.experiments import read_experiment

sweep = {"algorithm": ["fedavg", "fedshrink"], "shrink": [0.25, 1]}
runs = read_experiment({"dataset": "mnist", "clients": 2, "train": sweep}).runs
assert [run.get("shrink") for run in runs] == [None, 0.25, 1], runs
assert "torch" not in sys.modules

from fedpipe.train import main
from tests.training.support import assert_same_model, train

split, out = sys.argv[1:]
shrunk = train(split, algorithm="fedshrink", shrink=0.25)
assert_same_model(shrunk.model, train(split, server_lr=0.25).model)
assert_same_model(train(split, algorithm="fedshrink").model, train(split, server_lr=0.5).model)
main(["--split", split, "--out", out, "--rounds=1", "--algorithm=fedshrink", "--shrink=0.25"])
main(["--split", split, "--shrink=0.25"])
"""


def test_one_file_and_one_line_give_a_flag_a_config_key_and_a_keyword(tiny, tmp_path):
    command = [sys.executable, "-c", WITH_A_NEW_ALGORITHM, tiny("features"), tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "error: `shrink` has no effect without the algorithm fedshrink" in done.stderr
    assert read_record(tmp_path)["settings"]["shrink"] == 0.25


@pytest.mark.parametrize("key", ["lr", "prox_mu"])
def test_an_option_may_not_take_the_key_of_another(monkeypatch, key):
    class Clashing(Algorithm):
        options: ClassVar = {key: Option(Number(), "Another meaning.", 1.0)}

    class Common:
        algorithm: str
        lr: float

    monkeypatch.setitem(settings._ALGORITHM_CLASSES, "clashing", Clashing)
    with pytest.raises(TypeError, match=f"`{key}` of clashing"):
        settings._with_algorithm_options(Common)
