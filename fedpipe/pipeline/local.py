"""Building splits in this process, without Snakemake, however many processes ask at once."""

import logging
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fedpipe.partition.settings import resolve_settings
from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.data_warnings import data_warnings
from fedpipe.pipeline.execute import execute
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.planner import plan_jobs
from fedpipe.pipeline.stages import AFTER_SPLITS
from fedpipe.pipeline.stages.split import split_job
from fedpipe.pipeline.staleness import MISSING, stale_outputs
from fedpipe.store.atomic import explain_write_errors
from fedpipe.store.locks import build_lock, folder_lock

_log = logging.getLogger(__name__)


def build_splits(config: Mapping[str, Any]) -> list[Path]:
    """Build a config's datasets and splits, like the target `splits`. Return the splits' paths."""
    checked = check_config(config)
    jobs = {path: job for path, job in plan_jobs(checked).items() if job.stage not in AFTER_SPLITS}
    built = _build(checked.results, jobs)
    for path, text in data_warnings(path for path in jobs if path not in built):
        _log.warning("%s: %s", path, text)
    return [path for path, job in jobs.items() if job.stage == "split"]


def ensure_split(results: Path, dataset: str, settings: Mapping[str, Any]) -> Path:
    """Return the path of a split of a dataset that is built. The split is built if need be."""
    job = split_job(results, dataset, resolve_settings(settings))
    _build(results, {job.output: job})
    return job.output


def _build(results: Path, jobs: Mapping[Path, Job]) -> Collection[Path]:
    """Return the outputs that were built."""
    # Checked first without the lock, so that a finished folder may be read-only.
    if not stale_outputs(jobs):
        return ()
    with explain_write_errors(results), folder_lock(results) as exclusive, ExitStack() as locks:
        needed = stale_outputs(jobs)
        # Adding a split to existing data cannot harm a running build, so that takes no lock.
        if any(jobs[path].stage != "split" or why != MISSING for path, why in needed.items()):
            locks.enter_context(build_lock(results))
        for path, job in jobs.items():
            if path in needed:
                execute(job, exclusive)
    return needed
