"""The manifest stage: list every artifact of a build, with its digest and params."""

import logging
from collections.abc import Iterator
from pathlib import Path

from fedpipe.errors import FedpipeError
from fedpipe.pipeline.job import Job, temporary_outputs
from fedpipe.pipeline.stages.base import Plan, Stage
from fedpipe.report.manifest_entries import ManifestEntry, read_entries
from fedpipe.store.manifest import write_manifest
from fedpipe.store.run import RunFolder
from fedpipe.training.runtime.staleness import changed_part
from fedpipe.user_code.modules import UserFiles
from fedpipe.user_code.recording import edited_files, merge_hashes

_log = logging.getLogger(__name__)


def plan_manifest(plan: Plan) -> Iterator[Job]:
    kept = sorted(plan.jobs.keys() - temporary_outputs(plan.jobs))
    artifacts = {path.relative_to(plan.results).as_posix(): path for path in kept}
    # These change the report, and no run.
    runs = {
        name.removesuffix("/done"): plan.jobs[path].context["tables"]
        for name, path in artifacts.items()
        if plan.jobs[path].stage == "train"
    }
    names = dict.fromkeys(name for one in plan.config.experiments for name in one.tables)
    labels = [  # a list of pairs, which keeps the config's order in JSON with sorted keys
        [name, {run: tables[name] for run, tables in runs.items() if name in tables}]
        for name in names
    ]
    params = {"labels_by_table": labels, **plan.config.report}
    yield Job(STAGE.name, STAGE.path(plan.results), params, artifacts)


def manifest(job: Job) -> None:
    entries = read_entries(job.output.parent, job.inputs.values())
    _check_code(job.output.parent, entries)
    write_manifest(job.output, entries, job.params)


def _check_code(results: Path, entries: list[ManifestEntry]) -> None:
    """Refuse runs that ran different versions of a file which the user edited during the build."""
    records = [RunFolder(results / e["path"]).record() for e in entries if e["stage"] == "run"]
    for reason in filter(None, map(changed_part, records)):
        raise FedpipeError(f"{reason} during the build. Build again: that retrains its runs.")
    code = merge_hashes(*(record.get("code", {}) for record in records))
    user_files = UserFiles()
    if edited := edited_files(code):
        raise FedpipeError(
            f"{user_files.name(edited[0])} was edited during the build, so the runs hold different "
            "code under one name. Build again: that retrains the runs from before the edit."
        )
    if file := user_files.changed(code):
        _log.warning(
            "%s was edited during the build. The report is of the code as it was before, and the "
            "next build retrains its runs.",
            file,
        )


STAGE = Stage(
    "manifest",
    output="manifest.json",
    log="report/logs/manifest.log",
    plan=plan_manifest,
    run=manifest,
    version=2,
)
