"""The manifest stage: list every artifact of a build, with its digest and params."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

from fedpipe.errors import FedpipeError
from fedpipe.pipeline.job import Job, temporary_outputs
from fedpipe.pipeline.origin import chosen_run
from fedpipe.pipeline.stages.base import Plan, Shown, Stage
from fedpipe.report.manifest_entries import ManifestEntry, read_entries
from fedpipe.store.manifest import write_manifest
from fedpipe.store.run import RunFolder
from fedpipe.store.sealed_json import CHOICE
from fedpipe.training.runtime.staleness import changed_part
from fedpipe.user_code.modules import UserFiles
from fedpipe.user_code.recording import edited_files, merge_hashes

_log = logging.getLogger(__name__)


def plan_manifest(plan: Plan) -> Iterator[Job]:
    kept = sorted(plan.jobs.keys() - temporary_outputs(plan.jobs))
    artifacts = {path.relative_to(plan.results).as_posix(): path for path in kept}
    # These change the report, and no run. Lists keep the config's order under a digest.
    tables = dict.fromkeys(name for one in plan.config.experiments for name in one.tables)
    names = {path: name.removesuffix("/done") for name, path in artifacts.items()}
    labels = [
        [table, [[names[path], label] for path, label in _labels(plan.table(table)).items()]]
        for table in tables
    ]
    params = {"labels_by_table": labels, **plan.config.report}
    yield Job(STAGE.name, STAGE.path(plan.results), params, artifacts)


def _labels(shown: Iterable[Shown]) -> dict[Path, str | None]:
    labels: dict[Path, str | None] = {}
    for one in shown:
        label, earlier = one.settings[0][1]["label"], labels.get(one.output)
        if label and earlier not in (None, label):
            raise FedpipeError(
                f"one run has two labels, {earlier!r} and {label!r}. A `label` is no part of "
                "a run's identity: change a setting too, keep one, or name another `table`."
            )
        labels[one.output] = label or earlier
    return labels


def manifest(job: Job) -> None:
    paths = job.inputs.values()
    chosen = (chosen_run(path).path / "done" for path in paths if path.name.endswith(CHOICE))
    entries = read_entries(job.output.parent, {*paths, *chosen})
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
