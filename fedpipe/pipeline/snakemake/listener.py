"""The events through which `fedpipe build` follows the Snakemake that runs in its process."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fedpipe.errors import FedpipeError
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.job_batches.pending import PendingJobs


class BuildListener:
    """Ignores every event, as under plain `snakemake`. The console overrides these methods."""

    def failed_with(self, error: FedpipeError) -> None:
        """The build ends with an error that belongs to no job, such as a wrong config key."""

    def dag_starting(self, jobs: Mapping[Path, Job], builds: bool) -> None:
        """Snakemake is building the DAG of these jobs: to run some, or only to print something."""

    def started(self, pending: PendingJobs, outputs: Sequence[Path]) -> None:
        """The jobs for `outputs` are about to run."""

    def report_ready(self, page: Path) -> None:
        """The report is a target and is up to date, or was made of the runs that did not fail."""

    def interrupted(self) -> None:
        """A signal, such as Ctrl-C's, is ending the build."""

    def ended(self) -> None:
        """No job is running any more."""


current = BuildListener()
