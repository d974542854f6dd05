"""`fedpipe status`: where each run of a config stands."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fedpipe.pipeline import logs
from fedpipe.pipeline.config.check import Config
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.layout import log_of
from fedpipe.pipeline.planner import plan_jobs
from fedpipe.pipeline.stages.train import earlier_runs
from fedpipe.pipeline.staleness import stale_outputs, stored_params
from fedpipe.store.run import RunFolder
from fedpipe.user_code.modules import UserFiles

STATES = ("complete", "running", "failed", "stale", "waiting")


class Standing(NamedTuple):
    path: Path
    state: str
    detail: str = ""


def standings(config: Config) -> list[Standing]:
    jobs = plan_jobs(config)
    due, sources = stale_outputs(jobs), UserFiles()
    return [
        Standing(output.parent, *_standing(job, jobs, due, sources))
        for output, job in jobs.items()
        if job.stage == "train"
    ]


def listing(found: list[Standing]) -> Iterator[str]:
    """A line for each run, with what needs attention last, and then the counts."""
    for path, state, detail in sorted(found, key=lambda one: STATES.index(one.state)):
        yield f"{state:8}  {path}  {logs.one_line(detail)}".rstrip()
    counts = Counter(one.state for one in found)
    tally = ", ".join(f"{counts[state]:,} {state}" for state in STATES if counts[state])
    yield f"{len(found):,} run(s): {tally}." if found else "The config names no runs."


def _standing(
    job: Job, jobs: Mapping[Path, Job], due: Mapping[Path, str], sources: UserFiles
) -> tuple[str, str]:
    run = RunFolder(job.output.parent)
    if job.output not in due:
        diverged = run.record().get("diverged_in_round")
        return "complete", f"diverged in round {diverged}" if diverged else ""
    done = f"round {run.rounds_done():,} of {job.params['rounds']:,}"
    if run.is_running():
        return "running", f"after {done}"

    split_is_due = job.inputs["split"] in due
    if run.path.exists() and earlier_runs.holds_work(run):
        if split_is_due:
            return "stale", "its split is out of date"
        if why := earlier_runs.why_stale(run, stored_params(job), sources):
            return "stale", why
    for needed in _chain(job, jobs, due):
        if cause := logs.failure(log_of(needed)):
            return "failed", cause if needed is job else f"{needed.output}: {cause}"
    return "waiting", f"it was stopped after {done}" if run.rounds_done() else ""


def _chain(job: Job, jobs: Mapping[Path, Job], due: Mapping[Path, str]) -> Iterator[Job]:
    """The jobs that are due on the way to `job`, and then itself."""
    for path in job.inputs.values():
        if path in due:
            yield from _chain(jobs[path], jobs, due)
    yield job
