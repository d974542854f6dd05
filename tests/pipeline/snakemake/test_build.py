"""A Snakemake that no longer does what `internals.py` assumes gives an error, not an old result."""

import sys

import pytest

from tests.commands import digests, run, snakemake, snakemake_command
from tests.pipeline.configs import QUICK, build, config

pytestmark = pytest.mark.slow

BOW = QUICK | {"model": "bow"}


def snakemake_without(method, folder, mapping, *words):
    """Run a build that must fail, with this method of `Snakemake` doing nothing."""
    program = f"""
import sys
from fedpipe.pipeline.snakemake import internals
internals.Snakemake.{method} = lambda *_: None
sys.exit(internals.run_in_this_process(sys.argv[1:]))
"""
    arguments = snakemake_command(folder, mapping, *words)[3:]
    return run([sys.executable, "-c", program, *arguments], folder, fails=True)


@pytest.fixture
def changed(tmp_path, monkeypatch):
    """A config that differs from the built one in a key that no path shows."""
    monkeypatch.chdir(tmp_path)
    build(config("pairs", train=BOW), skip=())
    return config("pairs", pairs={"max_size": 20}, train=BOW)


def test_a_stale_output_that_snakemake_does_not_rebuild_is_an_error(tmp_path, changed):
    output = snakemake_without("force", tmp_path, changed, "results/pairs/data.h5")
    assert "Nothing to be done" in output
    assert "results/pairs/text/vocab.h5 is still out of date: `max_size` changed" in output


def test_a_build_that_never_looked_for_stale_outputs_is_an_error(tmp_path, changed):
    output = snakemake_without("before_dag", tmp_path, changed)
    assert "the results may be out of date" in output


def test_what_the_targets_do_not_need_may_stay_stale(tmp_path, changed):
    before = digests(tmp_path / "results")
    snakemake(tmp_path, changed, "--until", "build_vocab")
    after = digests(tmp_path / "results")
    assert [name for name in before if before[name] != after[name]] == ["pairs/text/vocab.h5"]
