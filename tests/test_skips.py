"""CI's rule on skips, in a pytest of its own that has this suite's conftest.py."""

import os
import shutil
import sys
from xml.etree import ElementTree

import pytest

from tests.commands import run
from tests.samples import ROOT
from tests.skips import VARIABLE

AT_COLLECTION = "import pytest\npytest.importorskip('no_such_library')\n"
IN_TESTS = """
import pytest
from tests.samples import sample

@pytest.fixture(scope="module")
def slurm():
    pytest.skip("Slurm is not installed")

def test_fixture(slurm): pass
def test_fixture_again(slurm): pass
def test_body(): pytest.skip("chromium is not installed")

@pytest.mark.skipif(True, reason="has a GPU")
def test_mark(): pass

@pytest.mark.parametrize("case", [])
def test_no_cases(case): pass

@pytest.mark.skipif(True, reason="needs a GPU")
def test_gpu(): pass

def test_gpus(): pytest.skip("needs two GPUs")
def test_model(): pytest.skip("the model some/encoder cannot be fetched: no network")
def test_sample(): sample("absent")

@pytest.mark.xfail
def test_expected_failure(): assert False
"""
REFUSED = {"test_module", "test_fixture", "test_fixture_again", "test_body", "test_mark"}
REFUSED |= {"test_no_cases"}
ALLOWED = {"test_gpu", "test_gpus", "test_model", "test_sample", "test_expected_failure"}


def skipped_and_failed(folder, *flags, strict, shared="nowhere"):
    shutil.copy(ROOT / "tests/conftest.py", folder)
    (folder / "test_module.py").write_text(AT_COLLECTION)
    (folder / "test_functions.py").write_text(IN_TESTS)
    env = os.environ | {"PYTHONPATH": str(ROOT), "FEDPIPE_SHARED": str(folder / shared)}
    command = [sys.executable, "-m", "pytest", "--continue-on-collection-errors", "--junitxml=xml"]
    run([*command, *flags], folder, fails=strict, env=env | {VARIABLE: "1" if strict else ""})
    skipped, failed = set(), set()
    for case in ElementTree.parse(folder / "xml").iter("testcase"):
        for outcome in case:
            (skipped if outcome.tag == "skipped" else failed).add(case.get("name").split("[")[0])
    return skipped, failed


@pytest.mark.parametrize("workers", ["0", "2"])
def test_only_the_three_reasons_may_skip(tmp_path, workers):
    outcome = skipped_and_failed(tmp_path, "--numprocesses", workers, strict=True)
    assert outcome == (ALLOWED, REFUSED)


def test_a_sample_that_the_shared_folder_lacks_fails(tmp_path):
    _, failed = skipped_and_failed(tmp_path, strict=True, shared=".")
    assert failed == REFUSED | {"test_sample"}


def test_outside_ci_any_skip_is_a_skip(tmp_path):
    assert skipped_and_failed(tmp_path, strict=False) == (ALLOWED | REFUSED, set())
