"""Checks that different ways of running one workload give the same result."""

from typing import Any
from unittest.mock import patch

import torch

from benchmarks.gpu import inputs
from benchmarks.gpu.outcomes import CheckContext, require
from benchmarks.gpu.runs import Workload
from fedpipe.data.device import DeviceCache
from fedpipe.training import run


def captured_eager_and_cpu(context: CheckContext, **flags: Any) -> str:
    """Compare a run with CUDA graphs, an eager run on the device, and a run on the CPU."""
    workload = Workload(context, **flags)
    captured, eager = workload.captured(), workload.on_device(capture=False)
    choice = captured.stats.choice
    assert choice is not None
    found = [
        f"{choice.name}, {captured.stats.replays} replays",
        captured.require_near(eager, workload.tolerance, "captured vs eager"),
    ]
    if choice.random:
        found.append("not compared with the CPU, whose generator draws other numbers")
    elif not context.gpus and not choice.stacked:
        found.append("eager is here the CPU's run, so those two are not compared")
    else:
        what = "eager vs CPU" if context.gpus else "stacked vs client by client"
        found.append(eager.require_near(workload.on_cpu(), workload.tolerance, what))
    return "; ".join(found)


def eager_as_on_cpu(context: CheckContext, **flags: Any) -> str:
    """Compare steps that no graph captures with the CPU's, and FedAvg's own loop with FedAvg."""
    workload = Workload(context, **flags)
    ours = workload.on_device(capture=False)
    limit = 0.2 if flags.get("precision") == "bf16" else workload.tolerance
    found = [ours.require_near(workload.on_cpu(), limit, "eager vs CPU")]
    if flags.get("algorithm", "").endswith(":OwnLoop"):
        fedavg = workload.on_device(capture=False, algorithm="fedavg")
        found.append(ours.require_near(fedavg, limit, "own loop vs FedAvg"))
    return "; ".join(found)


def streamed_and_resident(context: CheckContext, **flags: Any) -> str:
    """Compare a run whose data is on the device with one that copies each batch from the host."""
    workload, runs = Workload(context, **flags), []
    for fits in (True, False):
        with patch.object(DeviceCache, "fits", return_value=fits):
            runs.append(workload.captured())
    found = runs[1].require_near(runs[0], workload.tolerance, "streamed vs resident")
    return found if context.gpus else f"{found}; no pinned memory"


def deterministic_twice(context: CheckContext, **flags: Any) -> str:
    """Compare two deterministic runs that start with the global generators in different states."""
    workload, runs = Workload(context, deterministic=True, **flags), []
    for seed in (1, 2):
        torch.manual_seed(seed)
        runs.append(workload.captured())
    return runs[1].require_near(runs[0], 0, "second run vs first")


def head_as_on_cpu(context: CheckContext, algorithm: str) -> str:
    fed = inputs.federation(context.folder, "features")
    on_device, on_cpu = (
        run(fed, algorithm=algorithm, device=device, progress=False).model[-1].weight
        for device in (context.device, "cpu")
    )
    gap = (on_device - on_cpu).abs().max().item()
    require(gap < 1e-6, f"the head is {gap:.0e} from the CPU's")
    return f"within {gap:.0e} of the CPU's head"
