"""Running a batch: what its jobs share is made ready once, and none of them can harm another."""

import gc
import logging
import os
import signal
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

from fedpipe.errors import FedpipeError
from fedpipe.pipeline import logs
from fedpipe.pipeline.job import Job, names_code
from fedpipe.pipeline.job_batches.batch import JobBatch
from fedpipe.pipeline.job_batches.worker import STOPS, Died, Worker, stop_with
from fedpipe.pipeline.layout import log_of
from fedpipe.pipeline.stages import STAGES
from fedpipe.store.atomic import write_text

_log = logging.getLogger("fedpipe")


def run_batch(path: Path, threads: int) -> int:
    """Returns an exit status. Deleting `path` meanwhile ends the batch after its current job."""
    stop_with(os.getppid())
    batch = JobBatch.read(path)
    jobs = [replace(job, context={**job.context, "threads": threads}) for job in batch.jobs]
    supervisor = _Supervisor(path)
    with ExitStack() as held:
        try:
            shared = held.enter_context(resolve_name(STAGES[batch.stage].shared)(jobs[0]))
        except FedpipeError as error:
            for job in jobs:
                supervisor.begin(job)
                supervisor.fail(job, str(error))
        else:
            if not supervisor.run([replace(job, context=job.context | shared) for job in jobs]):
                return 1
    write_text(batch.marker, "".join(f"{output}\n" for output in supervisor.failed))
    # Runs wait for whole batches of splits, and must not be held up by a split they do not read.
    return int(bool(supervisor.failed) and batch.stage != "split")


class _Supervisor:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._worker: Worker | None = None
        self._stopped = False
        self.failed: list[Path] = []

    def run(self, jobs: Sequence[Job]) -> bool:
        """Whether every job had its turn."""
        for stop in STOPS:
            signal.signal(stop, self._stop)
        gc.freeze()  # or a worker's collections would copy every page of what was imported
        try:
            for number, job in enumerate(jobs):
                if self._stopped or not self._path.exists():
                    return False
                self.begin(job)
                self._run(jobs, number)
            return not self._stopped
        finally:
            self._dismiss()

    def _run(self, jobs: Sequence[Job], number: int) -> None:
        job = jobs[number]
        if absent := [path for path in job.inputs.values() if not path.exists()]:
            return self.fail(job, f"{absent[0]} was not built.")
        self._worker = self._worker or Worker(jobs)
        try:
            if not self._worker.run(number):
                self.fail(job)
        except Died as death:
            self.fail(job, None if logs.failure(log_of(job)) else str(death))
        # The user's code may leave any state behind, and a failure may leave a GPU unusable.
        if job.output in self.failed[-1:] or (job.stage == "train" and names_code(job.params)):
            self._dismiss()

    def begin(self, job: Job) -> None:
        log_of(job).unlink(missing_ok=True)
        print(job.output, flush=True)

    def fail(self, job: Job, cause: str | None = None) -> None:
        """Gives the cause, unless the job has itself."""
        self.failed.append(job.output)
        job.output.unlink(missing_ok=True)  # as Snakemake would; it is out of date
        if cause:
            with logs.logging_to(log_of(job)):
                _log.error("%s", cause)

    def _stop(self, *_: object) -> None:
        self._stopped = True
        if self._worker:
            self._worker.stop()

    def _dismiss(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.close()
