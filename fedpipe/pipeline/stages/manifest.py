"""The last two stages: the manifest of a build, and the report on what it lists."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from fedpipe.errors import FedpipeError
from fedpipe.pipeline import logs
from fedpipe.pipeline.execute import execute
from fedpipe.pipeline.job import Job, names_code
from fedpipe.pipeline.layout import log_of
from fedpipe.pipeline.staleness import MISSING, stale_outputs
from fedpipe.report.manifest_entries import ManifestEntry, read_entries
from fedpipe.store.manifest import write_manifest
from fedpipe.store.run import RunFolder
from fedpipe.user_code.modules import UserFiles
from fedpipe.user_code.recording import edited_files, merge_hashes

_log = logging.getLogger(__name__)


def manifest(job: Job) -> None:
    entries = read_entries(job.output.parent, job.inputs.values())
    _check_code(job.output.parent, entries)
    write_manifest(job.output, entries, job.params)


def report(job: Job) -> None:
    from fedpipe.report.page import write_report  # the manifest has no need of matplotlib

    write_report(job.inputs["manifest"], job.output)


def report_in_part(jobs: Mapping[Path, Job]) -> int:
    """Makes both from what is built and up to date. Returns the number of runs that are not."""
    *_, listing, page = jobs.values()
    due = stale_outputs(jobs)
    missing = {
        name.removesuffix("/done"): logs.failure(log_of(jobs[path]))
        or ("it did not finish" if due[path] == MISSING else f"it is out of date: {due[path]}")
        for name, path in listing.inputs.items()
        if path in due and jobs[path].stage == "train"
    }
    # A dataset is in the report whole, up to its data.h5, or not at all.
    usable = {path.parent.name for path in jobs if path.name == "data.h5" and path not in due}
    there = {
        name: path
        for name, path in listing.inputs.items()
        if path not in due and name.partition("/")[0] in usable
    }
    execute(replace(listing, params={"missing": missing}, inputs=there))
    execute(page)
    return len(missing)


def _check_code(results: Path, entries: list[ManifestEntry]) -> None:
    """The user may have edited a file since the build began."""
    runs = [e for e in entries if e["stage"] == "run" and names_code(e["params"])]
    code = merge_hashes(*(RunFolder(results / run["path"]).code() for run in runs))
    sources = UserFiles()
    if several := edited_files(code):
        raise FedpipeError(
            f"{sources.name(several[0])} was edited during the build, so the runs hold different "
            "code under one name. Build again: that trains anew the runs from before the edit."
        )
    if file := sources.changed(code):
        _log.warning(
            "%s was edited during the build. The report is of the code as it was before, and the "
            "next build trains its runs anew.",
            file,
        )
