"""Running one job."""

import logging
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

from fedpipe.errors import FedpipeError
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.logs import WROTE, logging_to
from fedpipe.pipeline.stages import STAGES
from fedpipe.pipeline.staleness import stored_params
from fedpipe.store.atomic import explain_write_errors, remove_leftovers

_log = logging.getLogger("fedpipe")


def execute(job: Job, alone: bool = True) -> None:
    """`alone` says that no other process is writing the same output."""
    with explain_write_errors(job.output):
        job.output.parent.mkdir(parents=True, exist_ok=True)
        if alone:
            remove_leftovers(job.output)
        resolve_name(STAGES[job.stage].function)(replace(job, params=stored_params(job)))


def execute_logged(job: Job, log: Path) -> int:
    """Returns an exit status. The log's last message says how the job ended."""
    with logging_to(log):
        try:
            execute(replace(job, context={**job.context, "log": log}))
        except FedpipeError as error:
            _log.error("%s", error)
            return 1
        except Exception:
            _log.exception("a fault in fedpipe itself. Please report it, with this log.")
            return 1
        _log.info("\n%s%s", WROTE, job.output)
        return 0
