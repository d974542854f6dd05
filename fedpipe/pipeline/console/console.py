"""The console of `fedpipe build`: progress while it runs, then warnings, failures and tables."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from fedpipe.errors import FedpipeError
from fedpipe.pipeline import logs
from fedpipe.pipeline.console import summary
from fedpipe.pipeline.console.capture import Capture
from fedpipe.pipeline.console.progress import Progress, phases
from fedpipe.pipeline.data_warnings import data_warnings
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.job_batches.pending import PendingJobs
from fedpipe.pipeline.snakemake.listener import BuildListener
from fedpipe.pipeline.stages import log_of
from fedpipe.store.atomic import tail

# With the progress before them, these stay under 60 lines.
_LINES, _WARNINGS, _FAILURES = 38, 5, 8
_WIDTH = 200  # of a table, where there is no terminal to ask


class Console(BuildListener):
    def __init__(self, quiet: bool) -> None:
        """Unless `quiet`, Snakemake's output stays on the terminal, and stands in for progress."""
        self._capture = Capture() if quiet else None
        self._builds = self._interrupted = False
        self._error: FedpipeError | None = None
        self._progress: Progress | None = None
        self._page: Path | None = None
        self._jobs: list[Job] = []
        self._datasets: list[Path] = []
        self._folder = Path.cwd()

    def failed_with(self, error: FedpipeError) -> None:
        self._error = error

    def dag_starting(self, jobs: Mapping[Path, Job], builds: bool) -> None:
        self._builds, self._folder = builds, Path.cwd()  # where `--directory` has led
        self._datasets = [path for path in jobs if path.name == "data.h5"]
        if self._capture:
            self._capture.to_log() if builds else self._capture.end()

    def started(self, pending: PendingJobs, outputs: Sequence[Path]) -> None:
        self._jobs = [pending.jobs[output] for output in outputs]
        if self._capture and self._builds:
            self._progress = Progress(phases(pending, outputs), self._capture.terminal)

    def report_ready(self, page: Path) -> None:
        self._page = page.absolute()

    def interrupted(self) -> None:
        self._interrupted = True

    def ended(self) -> None:
        if self._progress:
            self._progress.end()
            self._progress = None

    def close(self, status: int) -> None:
        """Print the summary. `status` is Snakemake's exit status."""
        self.ended()
        if self._capture:
            self._capture.end(replay=self._error is None)
            if self._error:
                raise self._error
        if not self._builds:
            return
        messages = self._messages(status)
        for line in messages:
            print(line, file=sys.stderr)
        if self._page:
            width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH
            max_lines = _LINES - len(messages) - 2
            for line in summary.tables(self._page.with_name("tables.md"), max_lines, width):
                print(line)
            print(f"\nReport: {self._page}")

    def _messages(self, status: int) -> list[str]:
        named = [(_name(job), self._folder / log_of(job)) for job in self._jobs]
        # A dataset's come first, and also when an earlier build has logged them.
        of_data = [
            (os.path.relpath(path, self._folder), text)
            for path, text in data_warnings(self._folder / path for path in self._datasets)
        ]
        kept = {" ".join(text.split()) for _, text in of_data}
        logged = ((name, text) for name, log in named for text in logs.warnings(log))
        warned = [*of_data, *(one for one in logged if " ".join(one[1].split()) not in kept)]
        lines = summary.messages(logs.WARNED, warned, _WARNINGS)
        if not status:
            return lines if self._jobs or self._page else [*lines, "Nothing to be done."]
        failed = [(name, cause, log) for name, log in named if (cause := logs.failure(log))]
        lines += summary.messages(logs.FAILED, (one[:2] for one in failed), _FAILURES)
        if self._interrupted:
            return [*lines, "Stopped. What is finished is kept: the same command goes on."]
        stopped = [(name, why) for name, log in named if (why := logs.failure(log, logs.STOPPED))]
        lines += summary.messages(logs.STOPPED, stopped, _WARNINGS)
        if failed:
            lines.append(f"{len(failed):,} job(s) failed. The first one's log: {failed[0][2]}")
        if self._capture and self._capture.log:
            if not (failed or stopped):  # no job has logged a cause, so Snakemake or a cluster has
                output = [line for line in tail(self._capture.log).splitlines() if line.strip()]
                lines += output[-2 * _FAILURES :]
            lines.append(f"Snakemake's output: {self._capture.log}")
        if self._jobs:
            hint = " With --keep-going, it reports on the runs that finish."
            unreported = bool(failed and not self._page and self._jobs[-1].stage == "report")
            lines.append(f"What is finished is kept: the same command goes on.{hint * unreported}")
        return lines


def _name(job: Job) -> str:
    return str(job.output.parent if job.stage == "train" else job.output)
