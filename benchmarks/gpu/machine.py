"""The hardware and library versions, for the head of the report."""

import os
import platform
from importlib import import_module

import torch

from benchmarks.gpu.outcomes import CheckContext


def describe(_: CheckContext) -> tuple[int, dict[str, str]]:
    """Return how many GPUs torch can use, and the lines that describe this machine."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    cpu = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}, {os.cpu_count()} cores"
    versions = {"Python": platform.python_version()}
    for name in ("fedpipe", "torch", "torchvision", "numpy", "h5py"):
        versions[name] = import_module(name).__version__
    if gpus:
        versions["CUDA"], versions["cuDNN"] = torch.version.cuda, torch.backends.cudnn.version()
    if gpus and torch.distributed.is_nccl_available():
        versions["NCCL"] = ".".join(map(str, torch.cuda.nccl.version()))
    return gpus, {
        "GPUs": "; ".join(map(_gpu, range(gpus))) or "none",
        "CPU": cpu,
        "Versions": ", ".join(f"{name} {version}" for name, version in versions.items()),
    }


def _gpu(index: int) -> str:
    gpu = torch.cuda.get_device_properties(index)
    return f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB, capability {gpu.major}.{gpu.minor}"
