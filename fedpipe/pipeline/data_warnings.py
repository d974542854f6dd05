"""The warnings that a build's datasets have kept."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from fedpipe.errors import FedpipeError
from fedpipe.pipeline.job import Job
from fedpipe.store.data import DataFile


def data_warnings(jobs: Iterable[Job]) -> Iterator[tuple[Path, str]]:
    """Yield the path of each data.h5 among the jobs' outputs with each of its warnings."""
    for path in (job.output for job in jobs if job.output.name == "data.h5"):
        with suppress(FedpipeError):  # it has not been built
            yield from ((path, text) for text in DataFile(path).warnings)
