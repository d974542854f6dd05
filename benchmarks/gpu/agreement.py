"""Ways of running that must give one result."""

from typing import Any
from unittest.mock import patch

import torch

from benchmarks.gpu.outcomes import Setting
from benchmarks.gpu.runs import Subject
from fedpipe.data.device import DeviceCache


def three_ways(setting: Setting, **flags: Any) -> str:
    """Captured, eager and on the CPU."""
    subject = Subject(setting, **flags)
    captured, eager = subject.captured(), subject.on_device(capture=False)
    choice = captured.watch.choice
    assert choice is not None
    found = [
        f"{choice.name}, {captured.watch.replays} replays",
        captured.require_near(eager, subject.rounding, "captured vs eager"),
    ]
    if choice.random:
        found.append("not compared with the CPU, whose generator draws other numbers")
    elif not setting.gpus and not choice.stacked:
        found.append("eager is here the CPU's run, so those two are not compared")
    else:
        what = "eager vs CPU" if setting.gpus else "stacked vs client by client"
        found.append(eager.require_near(subject.on_cpu(), subject.rounding, what))
    return "; ".join(found)


def streamed(setting: Setting, **flags: Any) -> str:
    """With the data on the device, and with each batch sent from the host."""
    subject, runs = Subject(setting, **flags), []
    for fits in (True, False):
        with patch.object(DeviceCache, "fit", return_value=fits):
            runs.append(subject.captured())
    found = runs[1].require_near(runs[0], subject.rounding, "streamed vs resident")
    return found if setting.gpus else f"{found}; no pinned memory"


def twice(setting: Setting, **flags: Any) -> str:
    """Two deterministic runs, which find the global generators in different states."""
    subject, runs = Subject(setting, deterministic=True, **flags), []
    for seed in (1, 2):
        torch.manual_seed(seed)
        runs.append(subject.captured())
    return runs[1].require_near(runs[0], 0, "second run vs first")
