"""`fedpipe status`: the state of each run of a config."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fedpipe.pipeline import logs
from fedpipe.pipeline.config.check import Config
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.origin import chosen_run, stored_params
from fedpipe.pipeline.planner import plan_jobs
from fedpipe.pipeline.stages import STAGES, log_of
from fedpipe.pipeline.stages.train import earlier_runs
from fedpipe.pipeline.staleness import MISSING, stale_outputs
from fedpipe.store.run import RunFolder
from fedpipe.store.sealed_json import SEARCH
from fedpipe.training.runtime.upgrade import has_exploded, is_old
from fedpipe.user_code.modules import UserFiles

STATES = ("complete", "running", "failed", "stale", "waiting")


class RunStatus(NamedTuple):
    path: Path
    state: str
    detail: str = ""


def run_statuses(config: Config) -> list[RunStatus]:
    jobs = plan_jobs(config)
    stale, user_files = stale_outputs(jobs), UserFiles()
    return [
        RunStatus(output.parent, *_state(job, jobs, stale, user_files))
        if job.stage == "train"
        else _of_tuning(job, jobs, stale)
        for output, job in jobs.items()
        if job.stage in ("train", "search", "choice")
    ]


def status_lines(statuses: list[RunStatus]) -> Iterator[str]:
    """Yield a line for each run, with those that need attention last, and then the counts."""
    for path, state, detail in sorted(statuses, key=lambda one: STATES.index(one.state)):
        yield f"{state:8}  {path}  {logs.one_line(detail)}".rstrip()
    counts = Counter(one.state for one in statuses)
    tally = ", ".join(f"{counts[state]:,} {state}" for state in STATES if counts[state])
    searches = sum(one.path.name.endswith(SEARCH) for one in statuses)
    total = f"{len(statuses) - searches:,} run(s){f' and {searches:,} search(es)' * bool(searches)}"
    yield f"{total}: {tally}." if statuses else "The config names no runs."


def _of_tuning(job: Job, jobs: Mapping[Path, Job], stale: Mapping[Path, str]) -> RunStatus:
    """A run that is yet to be chosen has no folder, and goes by the name of its choice."""
    if job.output not in stale and job.stage == "search":
        return RunStatus(job.output, "complete")
    if job.output not in stale:
        run = chosen_run(job.output)
        return RunStatus(run.path, *_complete(run))
    if (folder := logs.run_in_training(log_of(job))) and RunFolder(folder).is_running():
        done = f"{folder.parent.name} after round {RunFolder(folder).rounds_done():,}"
        return RunStatus(job.output, "running", done)
    if cause := _failure(job, jobs, stale):
        return RunStatus(job.output, "failed", cause)
    is_new = stale[job.output] == MISSING
    return RunStatus(job.output, *(("waiting", "") if is_new else ("stale", stale[job.output])))


def _state(
    job: Job, jobs: Mapping[Path, Job], stale: Mapping[Path, str], user_files: UserFiles
) -> tuple[str, str]:
    run = RunFolder(job.output.parent)
    if job.output not in stale:
        return _complete(run)
    done = f"round {run.rounds_done():,} of {job.params['rounds']:,}"
    if run.is_running():
        return "running", f"after {done}"

    split_is_stale = job.inputs["split"] in stale
    if run.path.exists() and earlier_runs.has_progress(run):
        if split_is_stale:
            return "stale", "its split is out of date"
        if job.inputs.get("model") in stale:
            return "stale", "its model's files have changed"
        params = stored_params(job, STAGES[job.stage].version)
        wanted = earlier_runs.WantedRun(params, job.inputs["split"], user_files)
        if reason := wanted.stale_reason(run):
            return "stale", reason
    if cause := _failure(job, jobs, stale):
        return "failed", cause
    return "waiting", f"it was stopped after {done}" if run.rounds_done() else ""


def _complete(run: RunFolder) -> tuple[str, str]:
    record = run.record()
    if diverged := record.get("diverged_in_round"):
        return "complete", f"diverged in round {diverged}"
    lines = run.metrics() if is_old(record) or record.get("personalised") else ()
    return "complete", "diverged: its loss exploded" if has_exploded(record, lines) else ""


def _failure(job: Job, jobs: Mapping[Path, Job], stale: Mapping[Path, str]) -> str | None:
    """Return why the earliest of the stale jobs that `job` needs has failed, or else it itself."""
    for needed in _stale_chain(job, jobs, stale):
        if cause := logs.failure(log_of(needed)):
            return cause if needed is job else f"{needed.output}: {cause}"
    return None


def _stale_chain(job: Job, jobs: Mapping[Path, Job], stale: Mapping[Path, str]) -> Iterator[Job]:
    """Yield the stale jobs that `job` depends on, earliest first, and then `job`."""
    for path in job.inputs.values():
        if path in stale:
            yield from _stale_chain(jobs[path], jobs, stale)
    yield job
