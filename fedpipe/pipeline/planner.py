"""Turning a checked config into the jobs that build it."""

from pathlib import Path

from fedpipe.pipeline.checked_config import Config
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.stages import STAGES
from fedpipe.pipeline.stages.base import Plan


def plan_jobs(config: Config) -> dict[Path, Job]:
    """Return every job by its output, each after the jobs whose outputs it reads.

    A split or run that several experiments name is planned once.
    """
    plan = Plan(config)
    for stage in STAGES.values():
        plan.jobs |= {job.output: job for job in stage.plan(plan)}
    return plan.jobs
