"""Starting a run: in the batch's own process or, on several ranks, under torchrun.

Torch is imported late, since planning and the other stages need none of it.
"""

import gc
import logging
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from typing import Any

from fedpipe.errors import FedpipeError, Stopped
from fedpipe.pipeline import logs
from fedpipe.pipeline.gpus import devices
from fedpipe.pipeline.job import Job, has_user_code
from fedpipe.pipeline.worker import on_stop
from fedpipe.store.atomic import tail
from fedpipe.store.data import DataFile
from fedpipe.store.run import RunFolder
from fedpipe.store.split import SplitFile
from fedpipe.training.methods.accounting import import_opacus
from fedpipe.training.settings.combinations import is_private
from fedpipe.training.settings.flags import OPTIONS, command_line
from fedpipe.user_code.modules import explain_user_errors, working_directory_first
from fedpipe.user_code.recording import record_imports

_log = logging.getLogger(__name__)

# Removed, so that the runs of a build that torchrun started do not take themselves for its ranks.
_TORCHRUN_VARIABLES = (
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "TORCHELASTIC_RUN_ID",
)


@contextmanager
def prepare_process(jobs: Sequence[Job]) -> Iterator[dict[str, Any]]:
    """Set this process up for a batch of runs.

    This must start neither CUDA nor torch's threads, which a forked worker could not use.
    """
    job = jobs[0]
    with devices(job.params["device"], job.context) as (processes, gpus):
        for name in _TORCHRUN_VARIABLES:
            os.environ.pop(name, None)
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        os.environ["OMP_NUM_THREADS"] = str(max(1, job.context["threads"] // processes))
        if processes > 1:
            yield {"processes": processes}
            return
        # fedpipe trains on no device that a plug-in adds, and torch would search for them.
        os.environ.setdefault("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")
        import_module("fedpipe.training.runtime.runner")
        import_module("fedpipe.training.executor.signals").Watchdog.expendable = True
        if any(is_private(one.params) for one in jobs):
            import_opacus()  # or each fork for a user's code would spend seconds on it
        if sum(has_user_code(one.params) * (1 + (one.stage == "search")) for one in jobs) > 1:
            import_module("torch._dynamo")  # likewise: any of torch's optimizers imports it
        data = DataFile(job.inputs["split"].parents[2] / "data.h5")
        data.verify_once()
        # Runs on one split follow each other.
        yield {"processes": 1, "data": data, "open": lru_cache(1)(SplitFile)}


def extend(shorter: Sequence[RunFolder], run: RunFolder) -> None:
    """Copy into `run` the first intact checkpoint among the `shorter` runs."""
    for other in shorter:
        from fedpipe.training.runtime.checkpoint import copy_checkpoint

        try:
            if done := copy_checkpoint(other.path, run.path):
                return _log.info("going on from round %d of %s", done, other.path)
        except FedpipeError as error:
            _log.info("not going on from %s: %s", other.path, error)


def start_run(job: Job, pause_after: int | None = None) -> None:
    """Train until the run is complete, has diverged, or pauses."""
    flags = {key: v for key, v in {**job.params, **job.context}.items() if key in OPTIONS}
    flags["pause_after"] = pause_after
    _log.info("%s%s", logs.TRAINING, job.output.parent)
    try:
        with logs.printing_to(job.context["log"]):
            (_in_this_process if job.context["processes"] == 1 else _under_torchrun)(job, flags)
    except FedpipeError:
        if not RunFolder(job.output.parent).has_ended():
            raise


def _in_this_process(job: Job, flags: dict[str, Any]) -> None:
    import torch

    from fedpipe.data.federation import Federation
    from fedpipe.training.runtime.runner import run

    # A run sizes its stacks by the memory that is free, and must find as much as it would alone.
    gc.collect()
    torch.cuda.empty_cache()
    split, data = job.context.get("open", SplitFile)(job.inputs["split"]), job.context["data"]
    fed = Federation(split, data if data.digest == split.data_digest else None)
    with working_directory_first(), record_imports(), explain_user_errors():
        run(fed, job.output.parent, **flags)


def _under_torchrun(job: Job, flags: dict[str, Any]) -> None:
    # --standalone lets the system choose a free port, so runs side by side never share one.
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command += [f"--nproc-per-node={job.context['processes']}", "--local-addr=127.0.0.1"]
    command += ["-m", "fedpipe.train", f"--split={job.inputs['split']}"]
    command += [f"--out={job.output.parent}", *command_line(flags)]
    _log.info("%s", shlex.join(command))
    signals: list[int] = []

    def pass_on(number: int, _: object) -> None:
        """So that a cancelled job saves a checkpoint, and leaves no rank behind."""
        signals.append(number)
        launcher.terminate()

    with subprocess.Popen(command) as launcher, on_stop(pass_on):
        launcher.wait()
    has_paused = flags["pause_after"] and not (launcher.returncode or signals)
    if not has_paused and not RunFolder(job.output.parent).has_ended():
        log = job.context["log"]
        lines = tail(log).splitlines()
        for prefix, kind in ((logs.FAILED, FedpipeError), (logs.STOPPED, Stopped)):
            for line in (line for line in lines if line.startswith(prefix)):
                raise kind(line.removeprefix(prefix))
        kind = Stopped if signals else FedpipeError
        raise kind(f"training stopped before its end: see {log}. Building again resumes it.")
