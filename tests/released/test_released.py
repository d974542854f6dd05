"""What earlier releases stored must go on opening. Each folder here is one format version."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import fedpipe
from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.planner import plan_jobs
from fedpipe.pipeline.staleness import stale_outputs
from fedpipe.report.verify import verify

VERSIONS = sorted(Path(__file__).parent.glob("[0-9]*"))


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name, autouse=True)
def config(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy", copy_function=shutil.copy))
    return yaml.safe_load(Path("config.yaml").read_text())


def test_it_verifies_and_needs_no_rebuild(config):
    findings = verify(Path("results"))
    assert (findings.errors, len(findings.intact)) == ([], 11)
    jobs = plan_jobs(check_config(config))
    # The release's report is not kept here.
    assert [jobs[path].stage for path in stale_outputs(jobs)] == ["report"]


def test_its_pictures_are_the_sources():
    fed, source = fedpipe.load("results", dataset="pictures"), np.load("pictures.npz")
    ((x, y),) = fed.eval_loader("test", batch_size=100, normalize=False)
    np.testing.assert_allclose(x[:, 0] * 255, source["x_test"], atol=1e-4)
    assert y.tolist() == source["y_test"].tolist()
    assert sum(len(fed.client(c)) for c in range(3)) + len(fed.val) == len(source["y_train"])


def test_its_texts_are_the_sources():
    fed = fedpipe.load("results", dataset="posts")
    lines = map(str.split, Path("vectors.txt").read_text().splitlines())
    word_of = {tuple(map(float, numbers)): word for word, *numbers in lines}
    served = []
    for part in ("train", "test"):
        (((vectors, lengths), y),) = fed.eval_loader(part, batch_size=100)
        for row, (length, label) in enumerate(zip(lengths, y, strict=True)):
            words = (word_of[tuple(one)] for one in vectors[1 : length - 1, row].tolist())
            served.append((" ".join(words), fed.classes[label]))
    with Path("posts.csv").open() as file:
        assert sorted(served) == sorted((row["text"], row["label"]) for row in csv.DictReader(file))


def test_its_checkpoint_goes_on_as_an_unbroken_run(config):
    fed = fedpipe.load("results", dataset="pictures")
    (folder,) = Path("results").glob("pictures/runs/*/*/*")
    stored = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    flags = config["experiments"][1]["train"] | {"rounds": 4, "progress": False}
    resumed, whole = fedpipe.training.run(fed, folder, **flags), fedpipe.training.run(fed, **flags)
    assert resumed.metrics[:2] == stored
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict())
