"""Freed memory stays with the process during a run on the CPU."""

import platform
import sys

import pytest

from tests.commands import run

# In a new process, since glibc's thresholds only ever rise.
RETURNED_MB = """
import mmap, pathlib, types, torch
from fedpipe.training.executor.device import torch_configured

def resident():
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE >> 20

def returned_after_a_step():
    gradients = [torch.ones(5 << 18) for _ in range(8)]
    before = resident()
    del gradients
    return before - resident()

print(returned_after_a_step())
with torch_configured(types.SimpleNamespace(deterministic=False), torch.device("cpu")):
    print(returned_after_a_step())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_steps_40_mb_are_kept_for_the_next_step(tmp_path):
    outside, inside = map(int, run([sys.executable, "-c", RETURNED_MB], tmp_path).split()[-2:])
    assert outside > 30 and inside < 5
