"""What each artifact says it was built from, and which of them that makes out of date.

Snakemake goes by file times and by notes in `.snakemake/`. A copy, a checkout or a clean-up loses
both, and then it serves an old result or rebuilds a good one. So the artifacts keep their own.
"""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.pipeline.job import Job, names_code
from fedpipe.pipeline.layout import OUTPUTS
from fedpipe.pipeline.stages import STAGES
from fedpipe.sources.download.receipt import Receipt
from fedpipe.store.artifact import Artifact, NewerFormatError
from fedpipe.store.digest import json_digest
from fedpipe.store.manifest import read_manifest
from fedpipe.store.run import METRICS, RECORD, RunFolder
from fedpipe.user_code.modules import CodeHashes, UserFiles

MISSING = "it does not exist"
FOLLOWS = "what it is built from has changed"
_DAMAGED = "it is damaged"
# The manifest checks all that it lists by itself.
_LISTINGS = ("manifest", "report")


@dataclass(frozen=True)
class Origin:
    params: Mapping[str, Any]
    digest: str  # of the contents, for the jobs that read them
    code: CodeHashes = field(default_factory=dict)  # the user's files that ran


def read_origin(path: Path) -> Origin:
    """Of an HDF5 file, a download's receipt or a run's marker. FedpipeError if it is damaged."""
    if path.suffix == ".h5":
        artifact = Artifact(path)
        return Origin(artifact.params, artifact.digest, artifact.info.get("code", {}))
    if path.name == OUTPUTS["manifest"]:
        manifest = read_manifest(path)
        return Origin(manifest["params"], manifest["digest"])
    if path.suffix == ".json":
        receipt = Receipt.read(path)
        return Origin(receipt.params, json_digest(receipt.summary()))
    run = RunFolder(path.parent)
    if altered := run.altered(RECORD, METRICS):  # what the report reads
        raise FedpipeError(f"{altered[0]} was changed or removed. Build again.")
    job = run.job()
    code = run.code() if names_code(job["params"]) else {}
    return Origin(job["params"], json_digest(job["files"]), code)


def stored_params(job: Job, read: Callable[[Path], Origin] = read_origin) -> dict[str, Any]:
    """The job's params, with the stage's version and a digest of what it reads."""
    # A user's `file` is not ours to read; its hash is in the params already.
    digests = {name: read(path).digest for name, path in job.inputs.items() if name != "file"}
    origin = {"version": STAGES[job.stage].version, "inputs": json_digest(digests)}
    return {**job.params, "built_from": origin}


def first_difference(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> str | None:
    """A key that differs. One that an older release lacked is equal while it has its default."""
    for key, value in json.loads(json.dumps(wanted)).items():
        if value not in ([stored[key]] if key in stored else _defaults().get(key, [None])):
            return key
    return next((key for key in stored if key not in wanted and stored[key] is not None), None)


@cache
def _defaults() -> dict[str, list[Any]]:
    # Imported here because a job's process needs the rest of this module and none of the tables.
    from fedpipe.pipeline.config.check import STORED_OPTIONS

    defaults: dict[str, list[Any]] = {}
    for options in STORED_OPTIONS:
        for key, option in options.items():
            defaults.setdefault(key, []).append(option.default)
    return defaults


def stale_outputs(jobs: Mapping[Path, Job], forced: Collection[Path] = ()) -> dict[Path, str]:
    """The outputs that must be built, with the reason. `jobs` has inputs before their readers."""
    read, sources = cache(read_origin), UserFiles()
    reasons: dict[Path, str] = {}
    for output, job in jobs.items():
        if not output.exists():
            reasons[output] = MISSING
        elif output in forced or any(path in reasons for path in job.inputs.values()):
            reasons[output] = FOLLOWS
        elif reason := _own_reason(job, read, sources):
            reasons[output] = reason

    # Only what is about to be read is looked at closely: a source may be deleted to free space,
    # and hashing every file would slow a build that has nothing to do.
    unusable = cache(_unusable)
    while True:
        due = (jobs[output] for output in reasons if jobs[output].stage not in _LISTINGS)
        needed = {path for job in due for path in job.inputs.values() if path in jobs}
        found = {path: why for path in needed - reasons.keys() if (why := unusable(path))}
        if not found:
            return reasons
        reasons |= found
        for output, job in jobs.items():
            if any(path in reasons for path in job.inputs.values()):
                reasons.setdefault(output, FOLLOWS)


def _unusable(path: Path) -> str | None:
    if path.suffix != ".h5":
        return "its files are gone" if Receipt.read(path).missing() else None
    try:
        Artifact(path).verify()
    except FedpipeError:
        return _DAMAGED
    return None


def _own_reason(job: Job, read: Callable[[Path], Origin], sources: UserFiles) -> str | None:
    try:
        if job.stage == "report":
            shown = read(job.inputs["manifest"]).digest.encode() in job.output.read_bytes()
            return None if shown else FOLLOWS
        key = first_difference(read(job.output).params, stored_params(job, read))
    except NewerFormatError:
        raise
    except FedpipeError:
        return _DAMAGED
    if key and job.stage == "manifest":
        return FOLLOWS
    if file := sources.changed(read(job.output).code):
        return f"{file} changed"
    if key:
        return "its input or stage version changed" if key == "built_from" else f"`{key}` changed"
    if job.stage == "download" and Receipt.read(job.output).changed():
        return "its files changed"
    return None
