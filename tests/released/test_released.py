"""What earlier releases stored must go on opening. Each folder here is one format version."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch

import fedpipe
from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.planner import plan_jobs
from fedpipe.pipeline.staleness import stale_outputs
from fedpipe.report.verify import verify
from fedpipe.train import main
from tests.pipeline.configs import metrics


@pytest.mark.parametrize("version, artifacts", [(1, 11), (2, 28)])
def test_it_verifies_and_its_data_needs_no_rebuild(stored, version, artifacts):
    jobs = plan_jobs(check_config(stored(version)))
    findings = verify(Path("results"))
    assert (findings.errors, len(findings.intact)) == ([], artifacts)
    stale = [path for path in stale_outputs(jobs) if path.suffix == ".h5"]
    assert [path.parent.name for path in stale] == ["natural_val-ratio-0.25"] * (version == 2)


@pytest.mark.parametrize("version", [1, 2])
def test_its_rows_have_the_scores_of_its_runs(stored, version):
    stored(version)
    rows = [row for row in fedpipe.results() if row["lr"] != 40]
    assert len(rows) == {1: 1, 2: 19}[version]
    for row in rows:
        assert row["status"] == "complete"
        assert row["test_loss"] == metrics(Path(row["folder"]))[-1]["test_loss"]


@pytest.mark.parametrize("version, dataset", [(1, "pictures"), (2, "sites")])
def test_train_py_finds_its_half_finished_run_and_ends_it(stored, version, dataset):
    stored(version)
    [folder], split = Path("runs").iterdir(), min(Path("results").glob(f"{dataset}/splits/*/*.h5"))
    flags = [f"--split={split}", "--model=linear", "--algorithm=ours:Smoothed", "--rounds=4"]
    begun = metrics(folder)
    for out in ([], ["--out=whole"]):
        main([*flags, "--server-opt=adam", "--deterministic", *out])
    assert list(Path("runs").iterdir()) == [folder]
    assert (len(begun), metrics(folder)[:2], len(metrics(folder))) == (2, begun, 4)
    torch.testing.assert_close(torch.load(folder / "model.pt"), torch.load("whole/model.pt"))


def test_its_pictures_are_the_sources(stored):
    stored(1)
    fed, source = fedpipe.load("results", dataset="pictures"), np.load("pictures.npz")
    ((x, y),) = fed.eval_loader("test", batch_size=100, normalize=False)
    np.testing.assert_allclose(x[:, 0] * 255, source["x_test"], atol=1e-4)
    assert y.tolist() == source["y_test"].tolist()
    assert sum(len(fed.client(c)) for c in range(3)) + len(fed.val) == len(source["y_train"])


def test_its_texts_are_the_sources(stored):
    stored(1)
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


@pytest.mark.parametrize("corrections", ["plain", None])
def test_run_extends_its_scaffold_only_with_the_corrections_that_it_had(stored, corrections):
    flags = stored(1)["experiments"][1]["train"] | {"rounds": 4, "progress": False}
    flags["algorithm_args"] = {"corrections": corrections}
    fed, [folder] = fedpipe.load("results", dataset="pictures"), Path().glob("results/*/runs/*/*/*")
    before = metrics(folder)
    resumed, whole = fedpipe.training.run(fed, folder, **flags), fedpipe.training.run(fed, **flags)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict())
    assert (resumed.metrics[:2] == before) == (corrections == "plain")
    assert list(map(metrics, folder.glob("stale/*"))) == [before] * (corrections is None)
