import json
import subprocess
import sys

import pytest

from fedpipe.cli import main
from fedpipe.paths import SNAKEFILE
from fedpipe.pipeline.local import build_splits
from tests.pipeline.configs import config


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def handed_over(monkeypatch):
    """What `fedpipe build` gives Snakemake, as Snakemake's parser reads it."""
    from snakemake.cli import get_argument_parser

    def handed_over(*words):
        commands = []
        monkeypatch.setattr("snakemake.cli.main", commands.append)
        main(["build", *words])
        return get_argument_parser().parse_args(commands[0])

    return handed_over


@pytest.mark.parametrize(
    "line", ["my.yaml splits -c 3", "splits --cores 3 my.yaml", "splits -c3 --configfile my.yaml"]
)
def test_build_finds_the_config_among_snakemakes_words(folder, handed_over, line):
    main(["init", "my.yaml"])
    given = handed_over(*line.split())
    assert (given.targets, given.cores, given.snakefile) == (["splits"], 3, str(SNAKEFILE))
    assert list(map(str, given.configfile)) == ["my.yaml"]


@pytest.mark.parametrize("name", ["manifest.json", "d/sources/data.json", "d/runs/s/r/0/run.json"])
def test_build_does_not_take_a_json_target_for_a_config(handed_over, name):
    given = handed_over(f"results/{name}")
    assert given.targets == [f"results/{name}"]
    assert not given.configfile


def test_build_takes_the_starter_config_once_there_is_one(handed_over):
    assert not handed_over().configfile
    main(["init"])
    assert list(map(str, handed_over().configfile)) == ["config.yaml"]


def test_init_copies_a_ready_config(folder, capsys):
    assert main(["init", "--from", "niid"]) == 1
    assert "niid-bench, pfllib" in capsys.readouterr().err
    assert main(["init", "--from", "lab/mnist.yaml"]) == 1
    main(["init", "--from", "NIID-Bench"])
    assert main(["init", "--from", "snli", "--profile", "slurm"]) == 1
    assert "NIID-Bench's Fashion-MNIST table" in (folder / "config.yaml").read_text()


def test_init_overwrites_nothing(folder, capsys):
    (folder / "config.yaml").write_text("mine")
    assert main(["init"]) == 1
    assert "exists already" in capsys.readouterr().err
    assert (folder / "config.yaml").read_text() == "mine"


def test_splits_are_described_drawn_and_exported(folder, capsys):
    first, second = map(str, build_splits(config("fashion", heterogeneity=[0, 1])))
    assert main(["inspect", first, "--plot", second]) == 0
    assert capsys.readouterr().out.count("seed-0.h5") == 2
    assert (folder / "splits.png").read_bytes().startswith(b"\x89PNG")
    assert main(["export", first]) == 0
    assert json.loads((folder / "seed-0.json").read_text())


@pytest.mark.parametrize("command", ["build", "status", "clean", "inspect", "verify", "export"])
@pytest.mark.parametrize("name", ["absent.yaml", "broken.yaml"])
def test_a_bad_path_is_one_message(folder, capsys, command, name):
    (folder / "broken.yaml").write_text("a: [")
    assert main([command, name]) == 1
    message = capsys.readouterr().err
    assert message.startswith("error: ")
    assert name in message


def test_building_needs_no_torch_and_training_none_of_the_builds_libraries():
    def imported(*modules):
        program = f"import sys, {', '.join(modules)}; print(*sys.modules)"
        return set(subprocess.check_output([sys.executable, "-c", program], text=True).split())

    modules = ["snakemake.rule_functions", "snakemake.handlers", "job_batches.supervisor"]
    loaded = imported("fedpipe.cli", *(f"fedpipe.pipeline.{name}" for name in modules))
    assert "fedpipe.pipeline.stages.train.launch" in loaded
    assert not {"torch", "matplotlib"} & loaded
    unwanted = {"snakemake", "yaml", "pyarrow", "matplotlib", "ijson", "jsonschema", "requests"}
    unwanted |= {"webencodings", "cryptography", "opacus"}
    assert not unwanted & imported("fedpipe.train", "fedpipe.training.runtime.runner")
