"""Nothing stale is served: all of the user's code that a result came from is watched."""

import hashlib
import json
import os
import shutil
import sys

import pytest

import fedpipe
from fedpipe import FedpipeError, build_splits
from fedpipe.train import main
from tests.pipeline.configs import QUICK, build, config, metrics, record, runs, stale, stale_stages

FILES = {
    "nets/__init__.py": "from nets.small import net\n",
    "nets/small.py": """
import importlib, sys
from torch import nn
from helpers import WIDTH

def net(spec):
    sys.path.insert(0, "elsewhere")
    import far
    sys.path.remove("elsewhere")
    layer = importlib.import_module("nets." + "computed").layer
    return nn.Sequential(nn.Flatten(), nn.Linear(784, WIDTH), layer(), nn.Linear(WIDTH, 10))
""",
    "nets/computed.py": "from torch.nn import ReLU as layer\n",
    "nets/unused.py": "",
    "elsewhere/far.py": "",
    "helpers.py": "WIDTH = 4\n",
    "parts.py": """
import torch
from fedpipe.training import Algorithm

def loss(scores, labels):
    from helpers import WIDTH
    return torch.nn.functional.cross_entropy(scores, labels, reduction="none") / WIDTH

class Late(Algorithm):
    def aggregate(self, round, sums):
        if round.number == 2:
            from helpers import WIDTH
            return sums["move"] / WIDTH
        return sums["move"]
""",
    "words/__init__.py": "from words.cutting import cut\n",
    "words/cutting.py": "from helpers import WIDTH\ncut = lambda text: text.split()[:WIDTH]\n",
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    return folder


def trained(**flags):
    return sum(job.stage == "train" for job in build(config("fashion", train=QUICK | flags)))


def widen(project):
    """An edit that keeps the file's size and time, and so any cached bytecode."""
    before = (file := project / "helpers.py").stat()
    file.write_text("WIDTH = 5\n")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("name", [name for name in FILES if name.startswith(("nets", "else"))])
def test_an_edit_to_any_file_that_the_model_imports_trains_again(project, name):
    assert [trained(model="nets:net"), trained(model="nets:net")] == [1, 0]
    (project / name).write_text(FILES[name] + "\nedited = True\n")
    expected = 0 if name == "nets/unused.py" else 1
    assert [trained(model="nets:net"), trained(model="nets:net")] == [expected, 0]
    assert len(stale(project)) == expected


@pytest.mark.parametrize(
    "flags", [{"model": "nets:net"}, {"loss": "parts:loss"}, {"algorithm": "parts:Late"}], ids=str
)
def test_the_edited_code_is_what_runs_and_what_is_recorded(project, flags):
    trained(**flags)
    (run,) = runs(project)
    before = record(run)["model_digest"]
    widen(project)
    assert trained(**flags) == 1
    assert record(run)["model_digest"] != before
    assert record(run)["code"]["helpers"] == hashlib.sha256(b"WIDTH = 5\n").hexdigest()


def test_built_in_parts_record_no_code(project):
    trained()
    assert "code" not in record(runs(project)[0])


def test_an_edit_to_a_file_of_edges_trains_again(project):
    flags = {"algorithm": "dsgd", "topology": "edges.txt", "local_steps": 1}
    for edges in ("0 1\n1 2\n2 3\n", "0 1\n0 2\n0 3\n"):
        (project / "edges.txt").write_text(edges)
        assert [trained(**flags), trained(**flags)] == [1, 0]


def test_a_moved_project_is_up_to_date(project, monkeypatch):
    trained(model="nets:net")
    monkeypatch.chdir(shutil.move(project, project.with_name("moved")))
    assert trained(model="nets:net") == 0


@pytest.mark.parametrize("imported", [False, True], ids=["named", "imported by the caller too"])
def test_an_edit_to_what_a_tokenizer_imports_tokenizes_again(project, monkeypatch, imported):
    mine = config("pairs", pairs={"tokenizer": "words:cut"})
    if imported:
        monkeypatch.syspath_prepend(project)
        __import__("words")
    try:
        build_splits(mine)
    finally:
        for name in ("words", "words.cutting", "helpers"):
            sys.modules.pop(name, None)
    assert stale_stages(mine) == []
    data = (project / "results/pairs/data.h5").read_bytes()
    widen(project)
    assert stale_stages(mine)[0] == "tokenize"
    build_splits(mine)
    assert len((project / "results/pairs/data.h5").read_bytes()) > len(data)
    assert stale_stages(mine) == []


def test_runs_from_before_and_after_an_edit_never_share_a_table(project):
    flags = {"model": "nets:net", "lr": [0.1, 0.2]}
    editing = "open('helpers.py', 'w').write('WIDTH = 5')\n"
    (project / "nets/computed.py").write_text(FILES["nets/computed.py"] + editing)
    with pytest.raises(FedpipeError, match=r"helpers\.py was edited during the build"):
        trained(**flags)
    early, late = runs(project)
    assert record(early)["code"]["helpers"] != record(late)["code"]["helpers"]
    assert not (project / "results/manifest.json").exists()

    lines = metrics(late)
    assert trained(**flags) == 1
    assert record(early)["code"] == record(late)["code"]
    assert metrics(late) == lines


def test_a_run_that_was_cut_short_is_not_resumed_with_other_code(project):
    flags = {"model": "nets:net", "algorithm": "failing:Second", "checkpoint_every": 1}
    failing = FILES["parts.py"].replace("from helpers import WIDTH", "from absent import WIDTH")
    (project / "failing.py").write_text(failing.replace("Late", "Second"))
    with pytest.raises(FedpipeError, match=r"failing\.py:12: ModuleNotFoundError: .*'absent'"):
        trained(**flags)
    (project / "absent.py").write_text("WIDTH = 1")
    widen(project)
    trained(**flags)
    (old,) = stale(project)
    assert metrics(old)[0]["train_loss"] != metrics(runs(project)[0])[0]["train_loss"]


def test_train_py_never_goes_on_with_edited_code(project, caplog):
    (split,) = build_splits(config("fashion"))
    words = [f"--split={split}", "--out=run", "--local-steps=1", "--loss=parts:loss"]
    main([*words, "--rounds=1", "--algorithm=parts:Late"])
    before = metrics(project / "run")
    (project / "parts.py").write_text(FILES["parts.py"] + "\n")
    main([*words, "--rounds=2", "--algorithm=parts:Late"])
    assert "run is out of date: parts.py changed" in caplog.text
    assert metrics(project / "run")[:1] != before
    assert list(map(metrics, project.glob("run/stale/*"))) == [before]


READER = """
import json
from fedpipe.training import Algorithm

class Scaled(Algorithm):
    def aggregate(self, round, sums):
        with open("scale.json") as file:
            return json.load(file) * sums["move"]
"""


def test_a_build_retrains_after_an_edit_to_a_file_that_the_method_reads(project):
    (project / "reader.py").write_text(READER)
    both = [QUICK | {"algorithm": "reader:Scaled"}, QUICK | {"server_lr": [1, 0.5]}]
    for scale in (1, 0.5):
        (project / "scale.json").write_text(str(scale))
        build(config("fashion", train=both))
        rows = {row["algorithm"]: row for row in fedpipe.results() if row["server_lr"] == 1}
        [same] = (
            r for r in fedpipe.results() if (r["algorithm"], r["server_lr"]) == ("fedavg", scale)
        )
        assert rows["reader:Scaled"]["test_loss"] == same["test_loss"]
    assert len(stale(project)) == 1


def test_rows_agree_with_their_folders_in_an_unfinished_rebuild(project):
    (project / "reader.py").write_text(READER)
    (project / "scale.json").write_text("1")
    mapping = config("fashion", seed=[0, 1, 2, 3], train=QUICK | {"algorithm": "reader:Scaled"})
    build(mapping)
    (project / "scale.json").write_text("0.5")
    build(
        config("fashion", seed=[0, 1], train=mapping["experiments"][0]["train"]),
        ["manifest", "report"],
    )
    new, half, _, gone = runs(project)
    (half / "run.json").write_text(json.dumps(record(half) | {"status": "running"}))
    shutil.rmtree(gone)
    rows = fedpipe.results()
    assert [row["status"] for row in rows] == ["complete", "running", "stale", "missing"]
    assert [row.get("test_loss") for row in rows] == [metrics(new)[-1]["test_loss"], *[None] * 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nWIDTH = (", r"helpers\.py:2: SyntaxError"),
        ("import numpy\n\nnumpy.stack([])", r"helpers\.py:3: ValueError: need at least one array"),
        ("import sys\nsys.exit('no width')", r"helpers\.py:2: SystemExit: no width"),
    ],
)
def test_an_exception_names_the_users_file_and_line(project, text, message):
    (project / "helpers.py").write_text(text)
    with pytest.raises(FedpipeError, match=message):
        trained(model="nets:net")
