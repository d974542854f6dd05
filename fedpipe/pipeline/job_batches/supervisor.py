"""Running a batch: imports and data are set up once, and a job that fails spares the others."""

import argparse
import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from fedpipe.errors import FedpipeError
from fedpipe.pipeline import logs
from fedpipe.pipeline.execute import execute_logged
from fedpipe.pipeline.job import Job, has_user_code
from fedpipe.pipeline.job_batches.batch import JobBatch
from fedpipe.pipeline.stages import STAGES, log_of
from fedpipe.pipeline.worker import STOP_SIGNALS, Worker, WorkerDied, stop_with_parent

_log = logging.getLogger("fedpipe")


def main(description: str | None) -> NoReturn:
    """The command line of the scripts for splits and runs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("jobs", type=Path, help="the list of jobs that Snakemake has written")
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    status = run_batch(given.jobs, given.threads)
    sys.stdout.flush()
    os._exit(status)  # all is written, and unloading torch would hold up the next job


def run_batch(path: Path, threads: int) -> int:
    """Run the batch and return an exit status. Deleting `path` ends it after its current job."""
    stop_with_parent(os.getppid())
    batch = JobBatch.read(path)
    jobs = [replace(job, context={**job.context, "threads": threads}) for job in batch.jobs]
    supervisor, setup = _Supervisor(path), STAGES[batch.stage].batch_setup
    assert setup, batch.stage
    gc.disable()  # while torch is imported, which leaves many objects and no garbage
    with ExitStack() as held:
        try:
            shared = held.enter_context(setup(jobs))
        except FedpipeError as error:
            for job in jobs:
                supervisor.begin(job)
                supervisor.fail(job, str(error))
        else:
            jobs = [replace(job, context={**job.context, **shared}) for job in jobs]
            if not supervisor.run(jobs):
                return 1
    batch.write_marker(set(supervisor.failed))
    # Jobs wait for whole batches, and must not be held up by a failure that they do not read.
    # Those that do read it fail in their turn.
    is_awaited = batch.stage == "split" or jobs[0].context.get("is_awaited")
    return int(bool(supervisor.failed) and not is_awaited)


class _Supervisor:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._worker: Worker | None = None
        self._stopped = False
        self.failed: list[Path] = []

    def run(self, jobs: Sequence[Job]) -> bool:
        """Run the jobs in order. Return False if the batch was stopped before its end."""
        for stop in STOP_SIGNALS:
            signal.signal(stop, self._stop)
        gc.freeze()  # or a worker's collections would copy every page of what was imported
        gc.enable()
        try:
            for number, job in enumerate(jobs):
                if self._stopped or not self._path.exists():
                    return False
                self.begin(job)
                self._run(jobs, number)
            return not self._stopped
        finally:
            self._close_worker()

    def _run(self, jobs: Sequence[Job], number: int) -> None:
        job = jobs[number]
        if absent := [path for path in job.inputs.values() if not path.exists()]:
            return self.fail(job, f"{absent[0]} was not built.")
        # The user's code may leave any state behind, and a failure may leave a GPU unusable.
        if is_apart := job.stage != "split" and has_user_code(job.params):
            self._close_worker()
        self._worker = self._worker or Worker(lambda n: execute_logged(jobs[n], log_of(jobs[n])))
        try:
            if self._worker.run(number) != 0:
                self.fail(job)
        except WorkerDied as death:
            self.fail(job, None if self._stopped or logs.has_ended(log_of(job)) else str(death))
        if is_apart or job.output in self.failed[-1:]:
            self._close_worker()

    def begin(self, job: Job) -> None:
        log_of(job).unlink(missing_ok=True)
        print(job.output, flush=True)

    def fail(self, job: Job, cause: str | None = None) -> None:
        """Mark the job as failed, and log `cause` if the job could not log its own."""
        self.failed.append(job.output)
        job.output.unlink(missing_ok=True)  # as Snakemake would; it is out of date
        if cause:
            with logs.logging_to(log_of(job)):
                _log.error("%s", cause)

    def _stop(self, *_: object) -> None:
        self._stopped = True
        if self._worker:
            self._worker.stop()

    def _close_worker(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.close()
