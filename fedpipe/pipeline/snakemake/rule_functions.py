"""The plan, in the shapes that Snakemake's rules take.

A split or a run is made by a batch, whose only declared output is a marker. The split or run itself
is the output of a job that has no command and waits for that marker. So it can be a target, and
Snakemake does not delete it when another job of its batch fails.
"""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError
from snakemake.io import ancient
from snakemake.logging import logger

from fedpipe.errors import FedpipeError
from fedpipe.pipeline.config.check import check_config, with_demo
from fedpipe.pipeline.config.file import read_config_file
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.job_batches.batch import JobBatch
from fedpipe.pipeline.job_batches.grouping import BATCHED
from fedpipe.pipeline.job_batches.pending import PendingJobs
from fedpipe.pipeline.layout import BATCHES, LOGS, OUTPUTS, TABLES, log_of
from fedpipe.pipeline.planner import AFTER_SPLITS, plan_jobs
from fedpipe.pipeline.snakemake import listener
from fedpipe.pipeline.snakemake.internals import Snakemake
from fedpipe.pipeline.stages import STAGES
from fedpipe.pipeline.staleness import FOLLOWS, MISSING
from fedpipe.store.locks import build_lock

Wildcards = Mapping[str, str]

_MINUTES_PER_SPLIT = 5


@contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except FedpipeError as error:
        listener.current.refused(error)
        raise WorkflowError(str(error)) from None


class Flow:
    """Checks the config on construction, and then answers the rules' questions by stage.

    `results`, `jobs` and `agenda` have the paths as they really are. The rules get them without the
    prefix of a workflow that uses this one as a module, since Snakemake adds that.
    """

    def __init__(self, workflow: Any, config: Mapping[str, Any], home: Path) -> None:
        self.snakemake = Snakemake(workflow)
        self._scripts = home / "scripts"
        with _without_traceback():
            for path in self.snakemake.config_files:
                read_config_file(path)  # for the faults that Snakemake's reader hides
            checked = check_config(with_demo(config, home.parent / "config" / "config.yaml"))
            self._unprefixed = checked.results
            self.results = Path(self.snakemake.prefixed(str(checked.results / "_"))).parent
            self.jobs = plan_jobs(replace(checked, results=self.results))
        # A cluster's node is told what to make, and judges nothing.
        self.agenda = PendingJobs({}, (), None)
        self.held = ExitStack()
        if self.snakemake.is_main_process:
            self.snakemake.before_dag(self._open)
        # Read by envs/fedpipe.post-deploy.sh, which links this package into a conda environment.
        os.environ["FEDPIPE_PACKAGE"] = str(Path(__file__).parents[2])

    def _open(self) -> None:
        snakemake = self.snakemake
        listener.current.opened(snakemake.executes and not snakemake.only_touches)
        with _without_traceback():
            if snakemake.executes and self.held.enter_context(build_lock(self.results)):
                snakemake.unlock(self.results)
            splitting = self.results / BATCHES["split"].format(dataset="any", batch="0")
            resplit = snakemake.is_forced(splitting.with_suffix(".done"))
            forced = {
                output
                for output, job in self.jobs.items()
                if snakemake.is_forced(output) or (resplit and job.stage == "split")
            }
            self.agenda = PendingJobs(self.jobs, forced, snakemake.cores)
            # A file in a run's folder stands for the run.
            self._want(one for path in snakemake.targets for one in (path, path.parent / "done"))
        snakemake.disregard_notes(
            on=lambda path: path.is_relative_to(self.results),
            on_inputs=lambda path: path in self.jobs and self.jobs[path].stage in BATCHED,
        )
        snakemake.expect_early("split_file", "run_done", "run_file")

    def _want(self, outputs: Iterable[Path]) -> None:
        for batch in self.agenda.want(outputs):
            self.snakemake.force(batch.marker)  # a killed build may have left one
            if self.snakemake.executes:
                batch.write()

    def _named(self, path: Path) -> str:
        if self.results == self._unprefixed:
            return str(path)
        return str(self._unprefixed / path.relative_to(self.results))

    def _job(self, stage: str, wildcards: Wildcards) -> Job:
        path = self.results / OUTPUTS[stage].format(**wildcards)
        if path not in self.jobs:
            raise WorkflowError(f"the config does not name {path}. Add it to `experiments`.")
        return self.jobs[path]

    def _batch(self, stage: str, wildcards: Wildcards) -> JobBatch:
        path = self.results / BATCHES[stage].format(**wildcards)
        return self.agenda.batches.get(path) or JobBatch.read(path)

    def output(self, stage: str) -> str:
        return str(self._unprefixed / OUTPUTS[stage])

    def beside(self, stage: str, name: str) -> str:
        return str(Path(self.output(stage)).with_name(name))

    def log(self, stage: str) -> str:
        return str(self._unprefixed / LOGS[stage])

    def batch_file(self, stage: str, suffix: str) -> str:
        return str((self._unprefixed / BATCHES[stage]).with_suffix(suffix))

    def version(self, stage: str) -> int:
        return STAGES[stage].version

    def datasets(self, stage: str) -> str:
        """A constraint to the datasets that pass through `stage`."""
        jobs = (job for job in self.jobs.values() if job.stage == stage)
        names = {job.output.relative_to(self.results).parts[0] for job in jobs}
        return "|".join(map(re.escape, sorted(names))) or "(?!)"

    def everything(self, _: Wildcards) -> list[str]:
        return self._targets(list(self.jobs))

    def splits(self, _: Wildcards) -> list[str]:
        """Every split, and all that comes before."""
        return self._targets([p for p, job in self.jobs.items() if job.stage not in AFTER_SPLITS])

    def _targets(self, outputs: list[Path]) -> list[str]:
        self._want(outputs)
        return list(map(self._named, outputs))

    def inputs(self, stage: str) -> Callable[[Wildcards], list[Any]]:
        def inputs(wildcards: Wildcards) -> list[Any]:
            job = self._job(stage, wildcards)
            paths = [path for path in job.inputs.values() if path in self.jobs]
            if stage == "report":
                listener.current.reports(job.output)
            if self._force_if_outdated(job.output):
                self._want([job.output])
                if batch := self.agenda.batch_of.get(job.output):
                    paths.append(batch.checked if stage == "split" else batch.marker)
                return list(map(self._named, paths))
            # The records say that the output is good, so the file times of a copy must not say
            # otherwise. Only those inputs are ancient, as no rerun spreads past an ancient one.
            tables = map(job.output.with_name, TABLES) if stage == "report" else ()
            written = min(map(_modified, [job.output, *tables]))
            return [(ancient if _modified(p) > written else str)(self._named(p)) for p in paths]

        return inputs

    def _force_if_outdated(self, output: Path) -> bool:
        reason = self.agenda.due.get(output)
        if reason not in (None, MISSING):
            if reason != FOLLOWS:
                logger.info(f"{output} is out of date: {reason}.")
                self.agenda.due[output] = FOLLOWS  # said once
            self.snakemake.force(output)
        return reason is not None

    def batch_inputs(self, stage: str) -> Callable[[Wildcards], list[str]]:
        def awaited(path: Path) -> Path:
            if (batch := self.agenda.batch_of.get(path)) is None:
                return path
            return batch.marker if self.snakemake.keeps_going else batch.checked

        def inputs(wildcards: Wildcards) -> list[str]:
            if not self.snakemake.is_main_process:
                return []  # a split that failed must not keep the node from the other runs
            jobs = self._batch(stage, wildcards).jobs
            paths = {awaited(p) for job in jobs for p in job.inputs.values() if p in self.jobs}
            return sorted(map(self._named, paths))

        return inputs

    def resource(self, name: str) -> Callable[[Wildcards], int]:
        return lambda wildcards: self._batch("train", wildcards).jobs[0].context[name]

    def gpus(self, wildcards: Wildcards, rulename: str) -> int:
        resources = self._batch("train", wildcards).jobs[0].context
        # Slurm's plugin would ask for none of that model.
        if resources["gpus"] is None and self.snakemake.has_resource(rulename, "gpu_model"):
            return resources["processes"]
        return resources["gpus"] or 0

    def minutes(self, stage: str) -> Callable[[Wildcards], int]:
        return lambda wildcards: sum(
            job.context.get("runtime", _MINUTES_PER_SPLIT)
            for job in self._batch(stage, wildcards).jobs
        )

    def command(self, stage: str) -> Callable[..., str]:
        # Not `script:`, which breaks on a space in Python's path and reruns every job after a
        # reinstall. Taking `threads` also keeps Snakemake from comparing commands between builds.
        def command(wildcards: Wildcards, threads: int) -> str:
            job = self._job(stage, wildcards)
            job = replace(job, context={**job.context, "threads": threads})
            return f"{self._python('run_job.py', log_of(job))} <<< {shlex.quote(job.to_json())}"

        return command

    def batch_command(self, stage: str) -> Callable[..., str]:
        def command(wildcards: Wildcards, threads: int) -> str:
            return self._python("run_batch.py", self._batch(stage, wildcards).path, threads)

        return command

    def _python(self, script: str, *arguments: object) -> str:
        python = "python" if self.snakemake.uses_conda else sys.executable
        return f"exec {shlex.join(map(str, [python, self._scripts / script, *arguments]))}"


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0
