"""The first release, unpacked from git, so that tests can run it beside today's code."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.commands import run
from tests.samples import ROOT

COMMIT = "5259ae1"
PROJECT = Path(__file__).with_name("project")


@dataclass(frozen=True)
class Version:
    """A checkout of fedpipe."""

    home: Path

    def python(self, folder, *words, fails=False, **variables):
        """The output of Python in `folder`. It and its children import this checkout's fedpipe."""
        env = os.environ | {"PYTHONPATH": str(self.home)} | variables
        return run([sys.executable, *words], folder, fails, env=env)

    def snakemake(self, folder, *flags, **options):
        words = ["-m", "snakemake", *flags, "--snakefile", self.home / "Snakefile", "--cores", "2"]
        return self.python(folder, *words, "--configfile", "config.yaml", **options)

    def build(self, folder, *flags, **options):
        return self.python(folder, "-m", "fedpipe", "build", *flags, **options)

    def train(self, folder, *flags, **options):
        return self.python(folder, self.home / "train.py", *flags, **options)


TODAY = Version(ROOT)


def unpack(home):
    if not shutil.which("git"):
        pytest.skip(f"git is not installed, and release {COMMIT} is taken from the history")
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"release {COMMIT} is not in this clone: run `git fetch --unshallow`")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
        files.extractall(home)
    release = Version(home)
    # An installed fedpipe that came first would have today's code compared with itself.
    imported = release.python(PROJECT, "-c", "import fedpipe; print(fedpipe.__file__)")
    assert Path(imported.strip()).is_relative_to(home)
    return release


def copy_project(folder):
    """A user's working folder, with data and code of their own."""
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(PROJECT, folder / "project", ignore=ignore)
