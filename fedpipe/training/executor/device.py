"""Choosing a rank's device, and setting torch's global flags for the length of a run."""

import logging
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, cast

import numpy as np
import torch

from fedpipe.data.device import resolve_device
from fedpipe.errors import FedpipeError
from fedpipe.training.executor.tf32 import tf32
from fedpipe.training.models.generators import preserve_generators
from fedpipe.training.settings.combinations import has_aggregator
from fedpipe.training.settings.flags import Settings

log = logging.getLogger(__name__)

_LARGE_BLOCK_BYTES = 31 << 20  # glibc learns from blocks of up to 32 MiB
_FEWER_UPDATES = (
    ". An --aggregator or --attack may hold all of a round's updates at once, and only a lower "
    "--clients-per-round or --buffer makes them fewer"
)


def choose_device(name: str) -> torch.device:
    """Return this rank's device. A host's ranks take consecutive GPUs, from the one named."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    first = resolve_device(name if ":" in name else "cuda:0").index
    ranks, present = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), torch.cuda.device_count()
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    if name == "auto" and ranks > present:
        if local_rank == 0:
            log.warning(
                "Training on the CPU: %d ranks need a GPU each, and this host has %d. "
                "To use the GPUs, start fewer ranks.",
                ranks,
                present,
            )
        return torch.device("cpu")
    if first + ranks > present:
        raise FedpipeError(
            f"{ranks} rank(s) need a GPU each from cuda:{first} on, and this host has {present}. "
            "Start fewer ranks, or use --device cpu."
        )
    device = torch.device("cuda", first + local_rank)
    torch.cuda.set_device(device)
    return device


@contextmanager
def torch_configured(settings: Settings, device: torch.device) -> Iterator[None]:
    """Set up torch for a run, and restore its threads, generators and flags afterwards."""
    with preserve_generators(device), torch.enable_grad(), ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        if settings.deterministic:
            torch.set_num_threads(1)
        if device.type == "cuda":
            undo.enter_context(gpu_backend_flags(settings.precision, settings.deterministic))
        else:
            keep_freed_memory()
        try:
            yield
        except torch.OutOfMemoryError as error:
            gathers = has_aggregator(vars(settings)) or bool(settings.attack)
            raise FedpipeError(
                "the GPU is out of memory. Run again with a lower --stack-size, or start a new run "
                f"with a lower --batch-size{_FEWER_UPDATES * gathers}."
            ) from error


@contextmanager
def gpu_backend_flags(precision: str, deterministic: bool) -> Iterator[None]:
    """Set TF32, cuDNN's benchmark mode and deterministic kernels, and restore them afterwards."""
    cudnn = cast(Any, torch.backends.cudnn)
    # Left alone, cuDNN would use TF32 even where fp32 is asked for.
    with tf32(allowed=precision != "fp32"), ExitStack() as undo:
        undo.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        cudnn.benchmark = not deterministic
        if deterministic and not torch.are_deterministic_algorithms_enabled():
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True)
            undo.callback(torch.use_deterministic_algorithms, False)
        yield


def describe_hardware(device: torch.device, ranks: int, threads: int) -> dict[str, Any]:
    """Return the `hardware` entry of run.json."""
    cpu = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else cpu
    return {"device": device.type, "name": name, "ranks": ranks, "threads": threads}


def keep_freed_memory() -> None:
    """Let glibc keep about 60 MB of freed memory for each thread.

    Otherwise, depending on the heap's layout, each step's gradients are unmapped and faulted in
    again, which can take a quarter of a run. Freeing one large block raises both of glibc's
    thresholds (see M_MMAP_THRESHOLD in mallopt(3)). Unlike a call of `mallopt`, this respects the
    thresholds that a user has set, and is harmless under any other allocator.
    """
    np.empty(_LARGE_BLOCK_BYTES, np.uint8)
