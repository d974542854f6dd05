"""The functions that the rules give Snakemake as `input`, `resources` and `params`.

A split or a run is made by a batch, whose only declared output is a marker. The split or run itself
is the output of a job that has no command and waits for that marker. So it can be a target, and
Snakemake does not delete it when another job of its batch fails.
"""

import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedpipe.pipeline.job import Job
from fedpipe.pipeline.job_batches.batch import JobBatch, batch_path
from fedpipe.pipeline.job_batches.grouping import BATCHED
from fedpipe.pipeline.snakemake import listener
from fedpipe.pipeline.snakemake.build import Build
from fedpipe.pipeline.snakemake.internals import WorkflowError, ancient
from fedpipe.pipeline.stages import AFTER_SPLITS, STAGES, log_of
from fedpipe.pipeline.stages.base import Stage
from fedpipe.pipeline.stages.report import TABLES

Wildcards = Mapping[str, str]

_MINUTES_PER_SPLIT = 5


class RuleFunctions:
    """Looks up the planned job, or batch of jobs, for a stage's name and a rule's wildcards."""

    def __init__(self, build: Build) -> None:
        self._build, self._snakemake, self._jobs = build, build.snakemake, build.jobs
        self._stages_with_rule: set[str] = set()

    def everything(self, _: Wildcards) -> list[str]:
        """The input of the target `all`."""
        return self._targets(list(self._jobs))

    def splits(self, _: Wildcards) -> list[str]:
        """The input of the target `splits`: every split, and all that comes before."""
        return self._targets([p for p, job in self._jobs.items() if job.stage not in AFTER_SPLITS])

    def inputs(self, stage: str, *patterns: Path) -> Callable[[Wildcards], list[Any]]:
        """Return a rule's input function, which also has the job rerun if its output is stale.

        The job reads those of `patterns` that its config needs: a dataset without word vectors has
        no vectors.h5, for one. A pattern may end in `*`. Without patterns, the job reads whatever
        the stage has planned.
        """
        self._stages_with_rule.add(stage)
        templates = list(map(str, patterns))

        def inputs(wildcards: Wildcards) -> list[Any]:
            job = self._job(stage, wildcards)
            paths = self._planned_inputs(job, templates)
            if stage == "report":
                listener.current.report_requested(job.output)
            if self._build.force_if_stale(job.output):
                self._build.request([job.output])
                if batch := self._build.pending.batch_of.get(job.output):
                    paths.append(batch.checked if stage == "split" else batch.marker)
                return list(map(self._in_rule, paths))
            paths = [path for path in paths if path not in self._build.temporary]
            # The output is up to date by its own record, so the file times of a copy must not say
            # otherwise. Only newer inputs are ancient, as no rerun spreads past an ancient one.
            tables = map(job.output.with_name, TABLES) if stage == "report" else ()
            written = min(map(_modified, [job.output, *tables]))
            return [(ancient if _modified(p) > written else str)(self._in_rule(p)) for p in paths]

        return inputs

    def batch_inputs(self, stage: str, *patterns: Path) -> Callable[[Wildcards], list[str]]:
        """Return the input function of a batch: `patterns`, for each of the batch's jobs."""
        templates = list(map(str, patterns))

        def awaited(path: Path) -> Path:
            if (batch := self._build.pending.batch_of.get(path)) is None:
                return path
            return batch.marker if self._snakemake.keeps_going else batch.checked

        def inputs(wildcards: Wildcards) -> list[str]:
            if not self._snakemake.is_main_process:
                return []  # a split that failed must not keep the node from the other runs
            jobs = self._batch(stage, wildcards).jobs
            paths = {awaited(path) for job in jobs for path in self._planned_inputs(job, templates)}
            return sorted(map(self._in_rule, paths))

        return inputs

    def stages_without_rule(self) -> list[Stage]:
        """Return the stages for which no rule so far has called `inputs`."""
        return [stage for name, stage in STAGES.items() if name not in self._stages_with_rule]

    def version(self, stage: str) -> int:
        return STAGES[stage].version

    def datasets(self, stage: str) -> str:
        """Return a wildcard constraint that matches only datasets that pass through `stage`."""
        jobs = (job for job in self._jobs.values() if job.stage == stage)
        names = {job.output.relative_to(self._build.results).parts[0] for job in jobs}
        return "|".join(map(re.escape, sorted(names))) or "(?!)"

    def resource(self, name: str, stage: str = "train") -> Callable[[Wildcards], int]:
        """Return a function that gives a job, or a batch of runs, this key of its `resources`."""
        return lambda wildcards: self._resources(stage, wildcards)[name]

    def encoding_threads(self, wildcards: Wildcards) -> int:
        return self._resources("encode", wildcards)["threads"] or self._snakemake.cores or 1

    def gpus(self, wildcards: Wildcards, rulename: str) -> int:
        resources = self._resources("encode" if "shard" in dict(wildcards) else "train", wildcards)
        # With 0 here, Slurm's plugin would ask for no GPU of the profile's model.
        if resources["gpus"] is None and self._snakemake.has_resource(rulename, "gpu_model"):
            return resources["processes"]
        return resources["gpus"] or 0

    def minutes(self, stage: str) -> Callable[[Wildcards], int]:
        """Return a function that sums the `runtime` of a batch's jobs."""
        return lambda wildcards: sum(
            job.context.get("runtime", _MINUTES_PER_SPLIT)
            for job in self._batch(stage, wildcards).jobs
        )

    def command(self, stage: str) -> Callable[..., str]:
        """Return a function that gives the shell command for one job: scripts/run_job.py."""

        # Not `script:`, which breaks on a space in Python's path and reruns every job after a
        # reinstall. Taking `threads` also keeps Snakemake from comparing commands between builds.
        def command(wildcards: Wildcards, threads: int) -> str:
            job = self._job(stage, wildcards)
            job = replace(job, context={**job.context, "threads": threads})
            job.export_secrets()
            return f"{self._python('run_job.py', log_of(job))} <<< {shlex.quote(job.to_json())}"

        return command

    def batch_command(self, stage: str) -> Callable[..., str]:
        """Return a function that gives the shell command for a batch: scripts/run_batch.py."""

        def command(wildcards: Wildcards, threads: int) -> str:
            return self._python("run_batch.py", self._batch(stage, wildcards).path, threads)

        return command

    def _resources(self, stage: str, wildcards: Wildcards) -> Mapping[str, Any]:
        if stage in BATCHED:
            return self._batch(stage, wildcards).jobs[0].context
        return self._job(stage, wildcards).context

    def _job(self, stage: str, wildcards: Wildcards) -> Job:
        path = STAGES[stage].path(self._build.results, **wildcards)
        if path not in self._jobs:
            raise WorkflowError(f"the config does not name {path}. Add it to `experiments`.")
        return self._jobs[path]

    def _batch(self, stage: str, wildcards: Wildcards) -> JobBatch:
        path = batch_path(self._build.results, stage, wildcards["dataset"], wildcards["batch"])
        return self._build.pending.batches.get(path) or JobBatch.read(path)

    def _planned_inputs(self, job: Job, patterns: Sequence[str]) -> list[Path]:
        """Return the job's inputs that other jobs write. A rule's patterns must cover them."""
        paths = [path for path in job.inputs.values() if path in self._jobs]
        if patterns:
            _, wildcards = STAGES[job.stage].parse_output(job.output)
            declared = [pattern.format(**wildcards) for pattern in patterns]
            prefixes = tuple(pattern[:-1] for pattern in declared if pattern.endswith("*"))
            others = (path for path in paths if self._in_rule(path) not in declared)
            if missing := [path for path in others if not self._in_rule(path).startswith(prefixes)]:
                raise WorkflowError(f"the rule for {job.stage} must list {missing[0]} as an input.")
        return paths

    def _targets(self, outputs: list[Path]) -> list[str]:
        outputs = [path for path in outputs if path not in self._build.temporary]
        self._build.request(outputs)
        return list(map(self._in_rule, outputs))

    def _in_rule(self, path: Path) -> str:
        """Return `path` without a module's prefix, which Snakemake adds."""
        if self._build.results == self._build.rule_results:
            return str(path)
        return str(self._build.rule_results / path.relative_to(self._build.results))

    def _python(self, script: str, *arguments: object) -> str:
        python = "python" if self._snakemake.uses_conda else sys.executable
        path = self._snakemake.snakefile_folder / "scripts" / script
        return f"exec {shlex.join(map(str, [python, path, *arguments]))}"


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0
