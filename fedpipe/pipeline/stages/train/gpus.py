"""Which GPUs a run gets. Snakemake counts GPUs, but does not say which job has which."""

import logging
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fedpipe.errors import FedpipeError

_log = logging.getLogger(__name__)


def visible_gpus() -> list[str]:
    """The GPUs that this job may use, as CUDA_VISIBLE_DEVICES names them."""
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
    """The number of ranks, and the GPUs to show them."""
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
            f"the run asks for {count} GPU(s){start}, and this host offers {len(visible)}. Lower "
            "`gpus` under `resources`, or leave it and `device` out to use what there is."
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
    """Wait for room on `count` of `gpus`, and hold it through the block.

    A GPU has `runs_per_gpu` places, each a file lock, which the system frees if the job is killed.
    """
    while True:
        with ExitStack() as held:
            # One claimant at a time, or two could each take half and both give up, for ever.
            with FileLock(locks / "claiming.lock"):
                mine = _take_places(gpus, count, runs_per_gpu, locks, held)
            if len(mine) == count:
                _log.info("using GPU %s", ",".join(mine))
                yield mine
                return
        time.sleep(1)


def _take_places(
    gpus: Sequence[str], count: int, places: int, locks: Path, held: ExitStack
) -> list[str]:
    def lock(gpu: str, places: int, place: int) -> FileLock:
        return FileLock(locks / f"gpu-{gpu.replace('/', '-')}.{places}.{place}.lock", timeout=0)

    def shared_on_other_terms(gpu: str) -> bool:
        others = set(locks.glob(f"gpu-{gpu.replace('/', '-')}.*.lock"))
        others -= {Path(lock(gpu, places, place).lock_file) for place in range(places)}
        try:
            for other in others:
                with FileLock(other, timeout=0):
                    pass
        except Timeout:
            return True
        return False

    free = [gpu for gpu in gpus if not shared_on_other_terms(gpu)]
    mine: list[str] = []
    # Every GPU's first place comes before any GPU's second, which spreads the runs.
    for place in range(places):
        for gpu in free:
            if len(mine) < count and gpu not in mine:
                with suppress(Timeout):
                    held.enter_context(lock(gpu, places, place))
                    mine.append(gpu)
    return mine
