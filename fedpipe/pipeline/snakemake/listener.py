"""The slot through which `fedpipe build` follows the Snakemake that runs in its process."""

from collections.abc import Sequence
from pathlib import Path

from fedpipe.errors import FedpipeError
from fedpipe.pipeline.job_batches.pending import PendingJobs


class BuildListener:
    """Under plain `snakemake`, nobody."""

    def refused(self, error: FedpipeError) -> None:
        """The config or the results folder allows no build."""

    def opened(self, builds: bool) -> None:
        """Snakemake is about to work out its jobs: to run them, or only to print something."""

    def started(self, agenda: PendingJobs, outputs: Sequence[Path]) -> None:
        """These are about to be built."""

    def reports(self, page: Path) -> None:
        """This report is among the targets."""

    def ended(self) -> None:
        """No job is running any more."""

    def reported_in_part(self) -> None:
        """The build has failed, and the report was made from what there is."""


current = BuildListener()
