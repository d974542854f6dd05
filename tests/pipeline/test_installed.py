"""fedpipe installed away from its checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

from tests.commands import run
from tests.samples import ROOT

PIP = [sys.executable, "-m", "pip"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that uncommitted work is tested too."""
    folder = tmp_path_factory.mktemp("repository")
    ask = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listed = subprocess.run(ask, cwd=ROOT, capture_output=True, text=True)
    if listed.returncode:
        pytest.skip("this is not a git checkout")
    for name in listed.stdout.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=all"]):
        run([*git, *words], folder)
    return folder


def new_environment(folder):
    """It borrows our libraries, which take gigabytes, but not our link to the checkout."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin"


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_init_build_and_train_work_in_an_empty_folder(repository, tmp_path, origin):
    package = f"git+{repository.as_uri()}"
    if origin == "wheel":
        run([*PIP, "wheel", *OFFLINE, repository], tmp_path)
        (package,) = tmp_path.glob("*.whl")
    programs = new_environment(tmp_path / "my env")
    python, fedpipe = programs / "python", programs / "fedpipe"
    run([python, "-m", "pip", "install", "--ignore-installed", *OFFLINE, package], tmp_path)

    project = tmp_path / "my project"
    project.mkdir()
    where = run([python, "-c", "from fedpipe.paths import SNAKEFILE; print(SNAKEFILE)"], project)
    assert where.startswith(str(programs.parent))
    assert "demo-posts" in run([fedpipe, "build", "--dry-run"], project)
    run([fedpipe, "init", "--profile", "generic"], project)
    assert os.access(project / "profiles/generic/status.sh", os.X_OK)
    assert "Training: 2 of 2 runs" in run([fedpipe, "build"], project)
    assert "0 fault(s)" in run([fedpipe, "verify", "results"], project)

    split = next(project.glob("results/*/splits/*/*.h5"))
    torchrun = [python, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=1"]
    run([*torchrun, "-m", "fedpipe.train", "--split", split, "--rounds=1", "--out=mine"], project)
    assert json.loads((project / "mine/run.json").read_text())["status"] == "complete"


def test_the_pinned_environment_meets_the_packages_requirements():
    pins = yaml.safe_load((ROOT / "workflow/envs/fedpipe.yaml").read_text())["dependencies"][-1]
    versions = dict(pin.split("==") for pin in pins["pip"])
    for line in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        needed = Requirement(line)
        assert versions[needed.name] in needed.specifier
