"""Running one job."""

import logging
from dataclasses import replace
from pathlib import Path

from fedpipe.errors import FedpipeError, Stopped
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.logs import STOPPED, WROTE, logging_to
from fedpipe.pipeline.origin import Origin, read_origin, stored_params
from fedpipe.pipeline.stages import STAGES
from fedpipe.store.atomic import explain_write_errors, remove_leftovers

_log = logging.getLogger("fedpipe")


def execute(job: Job, exclusive: bool = True) -> None:
    """Write the job's output. `exclusive` says that no other process is writing it too."""
    stage = STAGES[job.stage]

    def read(path: Path) -> Origin:
        """With `open`, a batch opens an HDF5 file once for all its jobs."""
        if path.suffix != ".h5" or "open" not in job.context:
            return read_origin(path)
        artifact = job.context["open"](path)
        return Origin(artifact.params, artifact.digest)

    with explain_write_errors(job.output):
        job.output.parent.mkdir(parents=True, exist_ok=True)
        if exclusive:
            remove_leftovers(job.output)
        stage.run(replace(job, params=stored_params(job, stage.version, read)))


def execute_logged(job: Job, log: Path) -> int:
    """Run the job and return an exit status. The log's last message says how the job ended."""
    with logging_to(log):
        try:
            execute(replace(job, context={**job.context, "log": log}))
        except Stopped as stop:
            _log.info("\n%s%s", STOPPED, stop)
            return 1
        except FedpipeError as error:
            _log.error("%s", error)
            return 1
        except Exception:
            _log.exception("a bug in fedpipe itself. Please report it, with this log.")
            return 1
        _log.info("\n%s%s", WROTE, job.output)
        return 0
