"""A stage, a format, a partition and an algorithm each take one file and one line in a table.

The files beside this one are added to a copy of the package, which then builds a config that uses
all four. CONTRIBUTING.md offers them as examples.
"""

import csv
import json
import os
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml

from fedpipe.store.split import SplitFile
from tests.commands import run
from tests.samples import ROOT

pytestmark = pytest.mark.slow

# The file, its folder, the table's line that the new line follows, and the new line.
ADDITIONS = [
    ("count_labels", "pipeline/stages", '"embed": ', '"count_labels": "count_labels:STAGE",'),
    ("labelled_numbers", "sources/formats", '"leaf": ', '"numbers": "labelled_numbers:FORMAT",'),
    ("blocks", "partition/methods", '"iid": ', '"blocks": "blocks:METHOD",'),
    (
        "fedshrink",
        "training/methods/algorithms",
        '"fednova": ',
        '"fedshrink": "fedshrink:FedShrink",',
    ),
]
TRAIN = {"model": "linear", "rounds": 2, "local_steps": 2, "deterministic": True}
SPLIT = {"dataset": "mine", "partition": "blocks", "block_size": 5, "clients": 2}
CONFIG = {
    "datasets": {"mine": {"format": "numbers", "source": "data", "count_labels": True}},
    "experiments": [
        SPLIT | {"train": TRAIN | {"algorithm": "fedshrink", "algorithm_args": {"shrink": 0.25}}},
        SPLIT | {"train": TRAIN | {"algorithm": "fedavg", "server_lr": [0.25, 1]}},
    ],
}


def write_rows(path, labels):
    path.write_text("".join(f"{label} {row} {ord(label)}\n" for row, label in enumerate(labels)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A working folder, beside the extended copy of the package."""
    home = tmp_path_factory.mktemp("extended")
    for name in ("fedpipe", "workflow", "config"):
        shutil.copytree(ROOT / name, home / name)
    for module, package, after, line in ADDITIONS:
        shutil.copy(Path(__file__).with_name(f"{module}.py"), home / "fedpipe" / package)
        table = home / "fedpipe" / package / "__init__.py"
        lines = table.read_text(encoding="utf-8").splitlines()
        [position] = [number for number, text in enumerate(lines, 1) if after in text]
        lines.insert(position, line)
        table.write_text("\n".join(lines), encoding="utf-8")
    (home / "work/data").mkdir(parents=True)
    write_rows(home / "work/data/train.txt", "aab" * 10)
    write_rows(home / "work/data/test.txt", "ab" * 5)
    (home / "work/config.yaml").write_text(yaml.safe_dump(CONFIG))
    python(home / "work", "-m", "fedpipe", "build", "--cores", "2")
    return home / "work"


def python(folder, *words, **options):
    environment = os.environ | {"PYTHONPATH": str(folder.parent)}
    return run([sys.executable, *words], folder, env=environment, **options)


def label_counts(folder):
    with h5py.File(folder / "results/mine/label_counts.h5") as file:
        return file["counts"][:].tolist()


def test_the_format_is_read_and_the_partition_divides_it(folder):
    [split] = map(SplitFile, folder.glob("results/mine/splits/*/seed-0.h5"))
    assert split.path.parent.name == "blocks_block-size-5_clients-2"
    features = split.open_data().parts["train"].features
    np.testing.assert_array_equal(features[:3], [[0, 97], [1, 97], [2, 98]])
    assert sorted(split.train[0]) == [*range(5), *range(10, 15), *range(20, 25)]


def model_digests(folder):
    digests = {}
    for path in folder.glob("results/mine/runs/*/*/seed-0/run.json"):
        record = json.loads(path.read_text())
        settings = record["settings"]
        digests[settings["algorithm"], settings["server_lr"]] = record["model_digest"]
    return digests


def test_the_algorithm_trains_with_its_argument(folder):
    digests = model_digests(folder)
    assert digests["fedshrink", 1] == digests["fedavg", 0.25] != digests["fedavg", 1]
    with (folder / "results/report/summary.csv").open(encoding="utf-8-sig") as file:
        assert "fedshrink" in {row["algorithm"] for row in csv.DictReader(file)}


def test_an_edit_to_a_built_in_retrains_its_runs_and_no_others(folder, tmp_path):
    home = shutil.copytree(folder.parent, tmp_path / "home")
    source = home / "fedpipe/training/methods/algorithms/fedshrink.py"
    source.write_text(source.read_text().replace("self.shrink *", "4 * self.shrink *"))
    python(home / "work", "-m", "fedpipe", "build", "--cores", "2")
    digests = model_digests(home / "work")
    assert digests["fedshrink", 1] == digests["fedavg", 1]
    [old] = home.glob("work/results/mine/stale/*/*")
    assert old.name.startswith("fedshrink")


def test_the_stage_is_built_verified_and_rebuilt_when_its_input_changes(folder):
    assert label_counts(folder) == [20, 10]
    copy = shutil.copytree(folder, folder.with_name("edited"))
    assert "0 fault(s)" in python(copy, "-m", "fedpipe", "verify", "results")
    write_rows(copy / "data/train.txt", "abb" * 12)
    python(copy, "-m", "fedpipe", "build", "--cores", "2", "results/mine/label_counts.h5")
    assert label_counts(copy) == [12, 24]
