"""The train stage: one run, from as far as any earlier work has come."""

import logging
import time
from dataclasses import replace

from fedpipe.errors import FedpipeError
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.planner import named_files
from fedpipe.pipeline.stages.train import earlier_runs, launch
from fedpipe.store.run import RunFolder
from fedpipe.user_code.modules import UserFiles

_log = logging.getLogger(__name__)

# What a killed build left running takes a moment to notice, save and leave.
_PATIENCE = 60


def train(job: Job) -> None:
    run, sources = RunFolder(job.output.parent), UserFiles()
    # As they are now, which in a long sweep may not be as they were planned.
    job = replace(job, params={**job.params, **named_files(job.params)})
    _wait_until_free(run)
    if why := earlier_runs.why_stale(run, job.params, sources):
        earlier_runs.move_aside(run, why)
    if not run.has_ended():
        earlier_runs.take_back(run, job.params, sources)
    if not run.has_ended():
        job.output.unlink(missing_ok=True)
        run.write_job(dict(job.params))
        if not run.checkpoints():
            launch.extend(earlier_runs.shorter_runs(run, job.params, sources), run)
        launch.train(job)
    if run.record()["status"] == "diverged":
        _log.warning("%s diverged. That is recorded, and the sweep goes on.", run.path)
    run.write_job(dict(job.params))
    job.output.touch()


def _wait_until_free(run: RunFolder) -> None:
    deadline = time.monotonic() + _PATIENCE
    while run.is_running():
        if time.monotonic() > deadline:
            raise FedpipeError(
                "another process is training this run, perhaps a cluster job of an earlier build. "
                "Wait for it or cancel it, and build again."
            )
        time.sleep(0.1)
