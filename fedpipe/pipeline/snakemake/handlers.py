"""What the workflow does before its first job and after its last."""

import signal
import threading
from pathlib import Path

from snakemake.logging import logger

from fedpipe.errors import FedpipeError
from fedpipe.pipeline import logs
from fedpipe.pipeline.layout import OUTPUTS, TABLES, log_of
from fedpipe.pipeline.snakemake import backup, listener
from fedpipe.pipeline.snakemake.flow import Flow


class Handlers:
    def __init__(self, flow: Flow) -> None:
        self._flow, self._page = flow, flow.results / OUTPUTS["report"]
        self._due: list[Path] = []
        self._stopped = False

    def start(self) -> None:
        flow = self._flow
        self._due = [output for output in flow.snakemake.due_outputs() if output in flow.jobs]
        for output in self._due:
            log_of(flow.jobs[output]).unlink(missing_ok=True)  # what it says is of this build
        # A run keeps its own files, and its marker must never outlive them.
        replaced = [output for output in self._due if flow.jobs[output].stage != "train"]
        tables = map(self._page.with_name, TABLES) if self._page in replaced else ()
        backup.save(flow.results, [*replaced, *tables])
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                self._end_batches_on(number)
        listener.current.started(flow.agenda, self._due)

    def _end_batches_on(self, number: int) -> None:
        """Snakemake waits for the jobs that are running, and a batch may have hours to go."""
        usual = signal.getsignal(number)

        def handle(*arguments: object) -> None:
            self._stopped = True
            self._withdraw_batches()
            usual(*arguments)  # type: ignore[operator, misc, arg-type]

        if callable(usual):
            signal.signal(number, handle)

    def _withdraw_batches(self) -> None:
        for path in self._flow.agenda.batches:
            path.unlink(missing_ok=True)

    def succeed(self) -> None:
        listener.current.ended()
        with self._flow.held:
            self._withdraw_batches()
            backup.restore(self._flow.results)
        if self._page in self._due:
            logger.info(f"Report: {self._page.absolute()}")

    def fail(self) -> None:
        """Say why jobs failed once more, below Snakemake's long account of them."""
        flow = self._flow
        listener.current.ended()
        for output in self._due:
            if cause := logs.failure(log_of(flow.jobs[output])):
                logger.error(f"\n{output} was not built: {cause}")
        with flow.held:
            self._withdraw_batches()
            backup.restore(flow.results)
            if flow.snakemake.keeps_going and self._page in self._due and not self._stopped:
                self._report_in_part()

    def _report_in_part(self) -> None:
        from fedpipe.pipeline.stages.manifest import report_in_part  # matplotlib takes a second

        try:
            missing = report_in_part(self._flow.jobs)
        except FedpipeError as error:
            logger.error(f"No report was made: {error}")
        else:
            listener.current.reported_in_part()
            logger.info(f"Report, without {missing:,} missing run(s): {self._page.absolute()}")
