"""Which GPUs a run gets. Snakemake counts GPUs, but does not say which job has which."""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fedpipe.errors import FedpipeError

_log = logging.getLogger(__name__)


def visible_gpus() -> list[str]:
    """Return the GPUs that this job may use, as CUDA_VISIBLE_DEVICES names them."""
    listed = _listed_gpus()
    return listed[: _usable_by_torch(",".join(listed))] if listed else []


@cache
def _usable_by_torch(visible: str) -> int:
    """A CPU build of torch, or one that is too new for the driver, can use none of them.

    Asked in another process, as one that has started CUDA cannot fork workers that use it.
    """
    program = "import torch; print(torch.cuda.device_count() * torch.cuda.is_available())"
    env = os.environ | {"CUDA_VISIBLE_DEVICES": visible}
    answer = subprocess.run([sys.executable, "-c", program], capture_output=True, env=env)
    return 0 if answer.returncode else int(answer.stdout.split()[-1])


def _listed_gpus() -> list[str]:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is not None:
        return [
            name for name in listed.replace(",", " ").split() if name not in ("-1", "NoDevFiles")
        ]
    # Slurm sets the variable when it grants GPUs. The node's others are not ours.
    if "SLURM_JOB_ID" in os.environ or not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return answer.stdout.split() if answer.returncode == 0 else []


@contextmanager
def devices(device: str, resources: Mapping[str, Any]) -> Iterator[tuple[int, list[str]]]:
    """Reserve the run's GPUs. Yield the number of ranks, and the GPUs to make visible to them."""
    processes, count = resources["processes"], 0 if device == "cpu" else resources["gpus"]
    visible = [] if count == 0 else visible_gpus()
    # `cuda:1` names where the ranks' GPUs begin. Those before it stay visible, to keep its number.
    first = int(device.partition(":")[2] or 0)
    before, usable = visible[:first], visible[first:]
    if count is None:
        # The result does not depend on the number of ranks, so fewer ranks may stand in.
        count = min(processes, len(usable)) or int(device.startswith("cuda"))
        processes = count or processes
    if count > len(usable):
        start = f" from {device} on" * bool(first)
        raise FedpipeError(
            f"the run asks for {count} GPU(s){start}, and this host offers {len(visible)} that "
            "torch can use. Lower `gpus` under `resources`, or leave it and `device` out to use "
            "what there is."
        )
    if count == 0:
        yield processes, []
        return
    # Each Slurm job numbers its own GPUs from 0, so jobs on one node must not share these locks.
    owner = f"{os.getuid()}-{os.environ.get('SLURM_JOB_ID', 'local')}"
    locks = Path(tempfile.gettempdir(), f"fedpipe-gpus-{owner}")
    choice = usable[:count] if ":" in device else usable
    with claim(choice, count, resources["runs_per_gpu"], locks) as gpus:
        yield processes, before + gpus


@contextmanager
def claim(gpus: Sequence[str], count: int, runs_per_gpu: int, locks: Path) -> Iterator[list[str]]:
    """Wait for a free slot on `count` of `gpus`, and hold the slots through the block.

    A GPU has `runs_per_gpu` slots, each a file lock, which the system frees if the job is killed.
    """
    while True:
        with ExitStack() as held:
            # One claimant at a time, or two could each take half and both give up, for ever.
            with FileLock(locks / "claiming.lock"):
                taken = _take_slots(gpus, count, runs_per_gpu, locks, held)
            if len(taken) == count:
                _log.info("using GPU %s", ",".join(taken))
                yield taken
                return
        time.sleep(1)


def _take_slots(
    gpus: Sequence[str], count: int, slots: int, locks: Path, held: ExitStack
) -> list[str]:
    def lock(gpu: str, slots: int, slot: int) -> FileLock:
        return FileLock(locks / f"gpu-{gpu.replace('/', '-')}.{slots}.{slot}.lock", timeout=0)

    def held_with_other_slot_count(gpu: str) -> bool:
        others = set(locks.glob(f"gpu-{gpu.replace('/', '-')}.*.lock"))
        others -= {Path(lock(gpu, slots, slot).lock_file) for slot in range(slots)}
        try:
            for other in others:
                with FileLock(other, timeout=0):
                    pass
        except Timeout:
            return True
        return False

    free = [gpu for gpu in gpus if not held_with_other_slot_count(gpu)]
    taken: list[str] = []
    # Every GPU's first slot comes before any GPU's second, which spreads the runs.
    for slot in range(slots):
        for gpu in free:
            if len(taken) < count and gpu not in taken:
                with suppress(Timeout):
                    held.enter_context(lock(gpu, slots, slot))
                    taken.append(gpu)
    return taken
