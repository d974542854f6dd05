"""What the workflow does before its first job and after its last."""

import os
import signal
import threading
from pathlib import Path

from fedpipe.errors import FedpipeError
from fedpipe.pipeline import logs
from fedpipe.pipeline.data_warnings import data_warnings
from fedpipe.pipeline.snakemake import backup, listener
from fedpipe.pipeline.snakemake.build import Build, exiting_on_error
from fedpipe.pipeline.snakemake.invocation import logger
from fedpipe.pipeline.snakemake.partial_report import write_partial_report
from fedpipe.pipeline.stages import log_of


class Handlers:
    def __init__(self, build: Build) -> None:
        self._build, self._page = build, build.page
        self._to_build: list[Path] = []
        self._interrupted = False

    def on_start(self) -> None:
        build = self._build
        if not build.invocation.builds:
            return
        with exiting_on_error():
            _require_writable(build.results)
        backup.copy_unlinked(build.results, build.deleted_by_snakemake)
        self._to_build = [path for path in build.jobs if path in build.pending.requested]
        for output in self._to_build:
            # Progress and failures are read from the logs, so no earlier build's may remain.
            log_of(build.jobs[output]).unlink(missing_ok=True)
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                self._cancel_batches_on(number)
        listener.current.started(build.pending, self._to_build)

    def on_success(self) -> None:
        listener.current.ended()
        for path, text in data_warnings(self._build.jobs):
            logger.warning(f"{logs.WARNED}{path}: {logs.one_line(text)}")
        # --until may have left the report out.
        if self._page in self._to_build and log_of(self._build.jobs[self._page]).exists():
            listener.current.report_ready(self._page)
            logger.info(f"Report: {self._page.absolute()}")

    def on_error(self) -> None:
        """Repeat why each job failed, below Snakemake's long account of the failures."""
        build = self._build
        listener.current.ended()
        for output in self._to_build:
            if cause := logs.failure(log_of(build.jobs[output])):
                logger.error(f"\n{output} was not built: {cause}")
        self._cancel_batches()
        build.restore_backups()
        wants_report = self._page in self._to_build and not self._interrupted
        if wants_report and build.invocation.keeps_going:
            self._write_partial_report()

    def _cancel_batches_on(self, number: int) -> None:
        """On this signal Snakemake waits for running jobs, and a batch may have hours to go."""
        previous = signal.getsignal(number)

        def handle(*arguments: object) -> None:
            self._interrupted = True
            listener.current.interrupted()
            self._cancel_batches()
            previous(*arguments)  # type: ignore[operator, misc, arg-type]

        if callable(previous):
            signal.signal(number, handle)

    def _cancel_batches(self) -> None:
        """Delete each batch's list of jobs, which ends the batch after its current job."""
        for name in self._build.pending.batches:
            self._build.batch_list(name).unlink(missing_ok=True)

    def _write_partial_report(self) -> None:
        try:
            missing = write_partial_report(self._build.jobs)
        except FedpipeError as error:
            logger.error(f"No report was made: {error}")
        else:
            listener.current.report_ready(self._page)
            logger.info(f"Report, without {missing:,} missing run(s): {self._page.absolute()}")


def _require_writable(results: Path) -> None:
    if not os.access(results, os.W_OK):
        raise FedpipeError(
            f"{results} is read-only, and Snakemake has jobs to run, as it has after any copy. "
            "Make it writable, or read it with `fedpipe status` and `fedpipe.results()`."
        )
