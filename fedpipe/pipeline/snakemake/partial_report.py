"""The report of a build that failed under --keep-going, made from the runs that finished."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from fedpipe.pipeline import logs
from fedpipe.pipeline.execute import execute
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.stages import log_of
from fedpipe.pipeline.staleness import MISSING, stale_outputs


def write_partial_report(jobs: Mapping[Path, Job]) -> int:
    """Write the manifest and report of what is up to date. Return the number of missing runs."""
    manifest, report = (job for job in jobs.values() if job.stage in ("manifest", "report"))
    stale = stale_outputs(jobs)
    missing = {
        name.removesuffix("/done"): logs.failure(log_of(jobs[path]))
        or ((search := jobs[path].inputs.get("search")) and logs.failure(log_of(jobs[search])))
        or ("it did not finish" if stale[path] == MISSING else f"it is out of date: {stale[path]}")
        for name, path in manifest.inputs.items()
        if path in stale and jobs[path].stage in ("train", "choice")
    }
    # A dataset is in the report whole, up to its data.h5, or not at all.
    datasets = {path.parent.name for path in jobs if path.name == "data.h5" and path not in stale}
    built = {
        name: path
        for name, path in manifest.inputs.items()
        if path not in stale and name.partition("/")[0] in datasets
    }
    execute(replace(manifest, params={**manifest.params, "missing": missing}, inputs=built))
    execute(report)
    return len(missing)
