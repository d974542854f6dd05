"""Which outputs must be built, and why. Judged from the artifacts' own records, not file times."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from pathlib import Path

from fedpipe.errors import FedpipeError
from fedpipe.pipeline.config.check import STORED_OPTIONS
from fedpipe.pipeline.job import Job, temporary_outputs
from fedpipe.pipeline.origin import Origin, first_difference, read_origin, stored_params
from fedpipe.pipeline.stages import STAGES
from fedpipe.pipeline.stages.report import TABLES
from fedpipe.sources.download.receipt import Receipt
from fedpipe.store.artifact import Artifact, NewerFormatError
from fedpipe.user_code.modules import UserFiles

MISSING = "it does not exist"
INPUT_CHANGED = "what it is built from has changed"
_DAMAGED = "it is damaged"
# The manifest stage verifies every artifact that it lists, and the report reads only those.
_VERIFY_THEIR_INPUTS = ("manifest", "report")


def stale_outputs(jobs: Mapping[Path, Job], forced: Collection[Path] = ()) -> dict[Path, str]:
    """Return the outputs that must be built, each with the reason.

    In `jobs`, a job must come after the jobs whose outputs it reads.
    """
    read, user_files = cache(read_origin), UserFiles()
    reasons: dict[Path, str] = {}
    reader_of = temporary_outputs(jobs)
    forced = {*forced, *(reader_of[path] for path in forced if path in reader_of)}

    def judge(outputs: Iterable[Path]) -> None:
        for output in outputs:
            if not output.exists():
                reasons[output] = MISSING
            elif output in forced or any(path in reasons for path in jobs[output].inputs.values()):
                reasons[output] = INPUT_CHANGED
            elif reason := _stale_reason(jobs[output], read, user_files):
                reasons[output] = reason

    judge(output for output in jobs if output not in reader_of)

    # Only the files that a job is about to read are verified in full: a source may be deleted to
    # free space, and hashing every file would slow a build that has nothing to do.
    unusable = cache(_unusable_reason)
    while True:
        judge(path for path in reader_of if reader_of[path] in reasons and path not in reasons)
        readers = (jobs[path] for path in reasons if jobs[path].stage not in _VERIFY_THEIR_INPUTS)
        needed = {path for job in readers for path in job.inputs.values() if path in jobs}
        found = {path: reason for path in needed - reasons.keys() if (reason := unusable(path))}
        if not found:
            return reasons
        reasons |= found
        for output, job in jobs.items():
            if output not in reader_of and any(path in reasons for path in job.inputs.values()):
                reasons.setdefault(output, INPUT_CHANGED)


def _unusable_reason(path: Path) -> str | None:
    if path.parent.name == "sources":
        return "its files are gone" if Receipt.read(path).missing() else None
    try:
        if path.suffix == ".h5":
            Artifact(path).verify()
    except FedpipeError:
        return _DAMAGED
    return None


def _stale_reason(job: Job, read: Callable[[Path], Origin], user_files: UserFiles) -> str | None:
    """Say why an output is stale, given that it exists and that its inputs are up to date."""
    try:
        if job.stage == "report":
            if read(job.inputs["manifest"]).digest.encode() not in job.output.read_bytes():
                return INPUT_CHANGED
            has_tables = all(job.output.with_name(name).exists() for name in TABLES)
            return None if has_tables else "a table is missing"
        stored = read(job.output).params
        wanted = stored_params(job, STAGES[job.stage].version, read)
    except NewerFormatError:
        raise
    except FedpipeError:
        return _DAMAGED
    key = first_difference(stored, wanted, STORED_OPTIONS)
    if key and job.stage == "manifest":
        return INPUT_CHANGED
    if file := user_files.changed(read(job.output).code):
        return f"{file} changed"
    if key:
        return "its input or stage version changed" if key == "built_from" else f"`{key}` changed"
    outdated = STAGES[job.stage].outdated
    return outdated(job, read(job.output)) if outdated else None
