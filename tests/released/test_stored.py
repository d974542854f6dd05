"""What the release's workflow and train.py left on disk is kept, found and resumed."""

import json
import shutil

import pytest

from tests.released.release import TODAY, Version, copy_project

pytestmark = pytest.mark.slow

SPLIT = "results/readings/splits/heterogeneity-0_clients-3/seed-0.h5"
# The last run of the project's config.yaml.
FLAGS = ["--split", SPLIT, "--algorithm=mine.algorithms:Smoothed", "--server-opt=adam"]
FLAGS += ["--rounds=5", "--device=cpu", "--deterministic"]
CUT_SHORT = {"fails": True, "STOP_IN_ROUND": "3"}


@pytest.fixture(scope="module")
def built(release, tmp_path_factory):
    """The release's build of the project: two runs are complete, and one stopped in round 3."""
    project = copy_project(tmp_path_factory.mktemp("built"))
    output = release.snakemake(project, "--keep-going", **CUT_SHORT)
    states = sorted(record(folder)["status"] for folder in runs(project))
    assert states == ["complete", "complete", "running"], output
    return project


@pytest.fixture(scope="module")
def unbroken(release, built, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    release.train(built, *FLAGS, "--out", folder)
    return folder


@pytest.fixture
def project(built, tmp_path):
    """With its file times and Snakemake's notes, as after an upgrade of fedpipe."""
    return shutil.copytree(built, tmp_path / "project")


def runs(project, name="*"):
    return sorted(project.glob(f"results/*/runs/*/{name}/seed-0"))


def record(folder):
    return json.loads((folder / "run.json").read_text())


def metrics(folder):
    return list(map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()))


def finished(project):
    """The time and contents of each dataset and split, and of each complete run's files."""
    files = list(project.glob("results/**/*.h5"))
    for folder in runs(project):
        if record(folder)["status"] == "complete":
            files += [folder / name for name in ("model.pt", "metrics.jsonl", "checkpoint.pt")]
    return {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in files}


def changed(before, project):
    after = finished(project)
    return [file for file in before if after.get(file) != before[file]]


def assert_resumed(folder, begun, unbroken):
    # Each line has its round's `seconds`, so a round that was trained again would differ.
    assert metrics(folder)[:2] == begun
    assert record(folder)["model_digest"] == record(unbroken)["model_digest"]
    for line, whole in zip(metrics(folder), metrics(unbroken), strict=True):
        assert (line | {"seconds": 0}).items() >= (whole | {"seconds": 0}).items()


@pytest.mark.parametrize(
    ("command", "notes"),
    [(Version.snakemake, True), (Version.build, False)],
    ids=["snakemake, in place", "fedpipe build, without Snakemake's notes"],
)
def test_a_build_redoes_nothing_and_resumes_the_rest(project, unbroken, command, notes):
    if not notes:
        shutil.rmtree(project / ".snakemake")
    (cut,) = runs(project, "mine.algorithms*")
    folders, before, begun = runs(project), finished(project), metrics(cut)
    command(TODAY, project)
    assert changed(before, project) == []
    assert runs(project) == folders
    assert list(project.glob("results/*/stale/*")) == []
    assert_resumed(cut, begun, unbroken)
    summary = (project / "results/report/summary.csv").read_text()
    assert all(folder.relative_to(project / "results").as_posix() in summary for folder in folders)


def test_an_edit_that_the_release_would_notice_retrains_that_run_alone(project):
    (own,) = runs(project, "*mine.losses*")
    before, old = finished(project), record(own)["model_digest"]
    source = project / "mine/models.py"
    source.write_text(source.read_text().replace("width=4", "width=16"))
    TODAY.build(project)
    assert {file.parent for file in changed(before, project)} == {own}
    assert record(own)["model_digest"] != old
    kept = project.glob("results/*/stale/**/run.json")
    assert [record(file.parent)["model_digest"] for file in kept] == [old]


def test_train_py_resumes_in_the_releases_default_folder(release, project, unbroken):
    release.train(project, *FLAGS, **CUT_SHORT)
    (folder,) = project.glob("runs/*")
    begun = metrics(folder)
    TODAY.train(project, *FLAGS)
    assert list(project.glob("runs/*")) == [folder]
    assert_resumed(folder, begun, unbroken)
