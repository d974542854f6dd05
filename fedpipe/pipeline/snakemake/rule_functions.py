"""The paths in the rules, and the functions that they give as `input`, `resources` and `params`."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.pipeline.job import Job, Params
from fedpipe.pipeline.job_batches.batch import MARKER, JobBatch, last_markers
from fedpipe.pipeline.job_batches.grouping import BATCHED
from fedpipe.pipeline.snakemake import listener
from fedpipe.pipeline.snakemake.build import STAMP, Build, exiting_on_error
from fedpipe.pipeline.snakemake.invocation import logger
from fedpipe.pipeline.stages import AFTER_SPLITS, STAGES
from fedpipe.pipeline.stages.base import Stage
from fedpipe.pipeline.staleness import INPUT_CHANGED, MISSING

Wildcards = Mapping[str, str]
InputFunction = Callable[[Wildcards], str | list[str]]

_MINUTES_PER_SPLIT = 5


class RuleFunctions:
    """Looks up the planned job, or batch of jobs, for a stage's name and a rule's wildcards."""

    def __init__(self, build: Build) -> None:
        self._build, self._invocation, self._jobs = build, build.invocation, build.jobs
        self._stages_with_rule = set(BATCHED)
        self._found: dict[tuple[str, ...], Job] = {}
        self._announced: set[Path] = set()

    # Paths. Each is spelled in its `Stage`, for `fedpipe.build_splits` works without Snakemake.

    def output_of(self, stage: str, **wildcards: str) -> str:
        pattern = STAGES[stage].output
        for name, value in wildcards.items():
            pattern = pattern.replace(f"{{{name}}}", value)
        return str(self._build.rule_results / pattern)

    def log_of(self, stage: str, suffix: str = ".log") -> str:
        return str((self._build.rule_results / STAGES[stage].log).with_suffix(suffix))

    def stamp_of(self, stage: str) -> str:
        """The file for which our later rules wait, in place of a split or a run."""
        return self.log_of(stage, STAMP)

    def batch_file(self, stage: str, suffix: str) -> str:
        pattern = MARKER.replace("{stage}", stage)
        return str((self._build.rule_results / pattern).with_suffix(suffix))

    def datasets(self, stage: str) -> str:
        """Return a wildcard constraint that matches only datasets that pass through `stage`."""
        jobs = (job for job in self._jobs.values() if job.stage == stage)
        names = {job.output.relative_to(self._build.results).parts[0] for job in jobs}
        return "|".join(map(re.escape, sorted(names))) or "(?!)"

    def stages_without_rule(self) -> list[Stage]:
        """Return the stages for which no rule so far has called `status`."""
        return [stage for name, stage in STAGES.items() if name not in self._stages_with_rule]

    # Input functions.

    def splits(self, _: Wildcards) -> list[str]:
        """The input of the target `splits`: every split, and all that comes before."""
        outputs = [path for path, job in self._jobs.items() if job.stage not in AFTER_SPLITS]
        self._build.request(outputs := [p for p in outputs if p not in self._build.temporary])
        stale = self._build.pending.stale
        return [self._in_rule(self._awaited(path) if path in stale else path) for path in outputs]

    def status(self, stage: str) -> InputFunction:
        """The job's status file, which is newer than its output if that is stale."""
        self._stages_with_rule.add(stage)

        def status(wildcards: Wildcards) -> str:
            output = self._job(stage, wildcards).output
            if not self._is_stale(output) and output == self._build.page:
                listener.current.report_ready(output)
            return self._in_rule(self._build.status_file(output))

        return status

    def inputs(self, stage: str, name: str | None = None) -> InputFunction:
        """The job's input of this name, if its config gives it one. By default, all its inputs."""

        def inputs(wildcards: Wildcards) -> list[str]:
            job = self._job(stage, wildcards)
            paths = [path for key, path in job.inputs.items() if name in (None, key)]
            return [self._in_rule(self._awaited(path)) for path in paths]

        return inputs

    def shards(self, wildcards: Wildcards) -> list[str]:
        """The shards to merge or, once they are merged, a file that nothing makes.

        Snakemake then keeps the rule's output. With no input it would repeat the rule, and all
        that follow, since the list has changed.
        """
        job = self._job("merge_shards", wildcards)
        paths = [job.inputs[name] for name in job.temporary]
        paths = paths if self._is_stale(job.output) else [paths[0].with_name("no-shards")]
        return list(map(self._in_rule, paths))

    def all_shards(self, pattern: str) -> InputFunction:
        """The file that stands for the shards, unless the dataset was merged without one."""

        def marker(wildcards: Wildcards) -> list[str]:
            path = pattern.format(**wildcards)
            is_stale = self._is_stale(self._job("merge_shards", wildcards).output)
            exists = Path(self._invocation.add_prefix(path)).exists()
            return [path] if is_stale or exists else []

        return marker

    def batch_marker(self, stage: str) -> InputFunction:
        """The marker of the batch that makes a split or a run, or of the one that has made it.

        Without the latter, Snakemake would repeat the job since its list of inputs has changed.
        """

        def marker(wildcards: Wildcards) -> list[str]:
            if self._is_stale(output := self._job(stage, wildcards).output):
                return [self._in_rule(self._build.pending.batch_of[output].checked)]
            last = self._last_markers.get(str(output))
            return [self._in_rule(last)] if last else []

        return marker

    def batch_list(self, wildcards: Wildcards) -> str:
        """A batch's list of jobs. That of a finished batch is gone, so it cannot run again."""
        self._build.request(())
        return self._in_rule(self._build.batch_list(wildcards["batch"]))

    def batch_inputs(self, wildcards: Wildcards) -> list[str]:
        """What a batch's jobs read. For a split that is yet to be made, its batch's marker."""
        pending, paths = self._build.pending, set()
        # A cluster's node knows of none, so that a split that failed keeps it from no other run.
        batch = pending.batches.get(wildcards["batch"])
        for path in (path for job in (batch.jobs if batch else ()) for path in job.inputs.values()):
            if other := pending.batch_of.get(path):
                path = other.marker if self._invocation.keeps_going else other.checked
            elif path.suffix != ".h5":  # a run or search that is done
                path = self._awaited(path)
            paths.add(path)
        return sorted(map(self._in_rule, paths))

    # Params. Snakemake does not compare those between builds whose function takes `threads`.

    def settings(self, stage: str) -> Callable[[Wildcards], Params]:
        """What decides the output's contents."""
        return lambda wildcards: self._job(stage, wildcards).params

    def context(self, stage: str) -> Callable[..., str]:
        """Where the job's files are, and how it is to do its work."""

        def context(wildcards: Wildcards, threads: int) -> str:
            job = self._job(stage, wildcards)
            job.export_secrets()
            return replace(job, params={}, context={**job.context, "threads": threads}).to_json()

        return context

    def script(self, name: str) -> Callable[[Wildcards], str]:
        """The start of a command that runs one of workflow/scripts/."""

        def script(_: Wildcards) -> str:
            python = "python" if self._invocation.uses_conda else sys.executable
            # -P, or scripts/tokenize.py would hide the standard library's module.
            return shlex.join([python, "-P", f"{self._invocation.snakefile_folder}/scripts/{name}"])

        return script

    # Resources.

    def resource(self, name: str, stage: str = "train") -> Callable[[Wildcards], int]:
        """This key of the `resources` of a job, or of a batch of runs."""
        return lambda wildcards: self._resources(stage, wildcards)[name]

    def one_cpu(self, _: Wildcards) -> int:
        """One CPU's share of `--cores`, so that batches take turns, and the first end early."""
        # Less one: without a free core, Snakemake starts not even the jobs that need none.
        return max(1, ((self._invocation.cores or 1) - 1) // (os.cpu_count() or 1))

    def encoding_threads(self, wildcards: Wildcards) -> int:
        return self._resources("encode", wildcards)["threads"] or self._invocation.cores or 1

    def gpus(self, wildcards: Wildcards, rulename: str) -> int:
        resources = self._resources("encode" if "shard" in dict(wildcards) else "train", wildcards)
        # With 0 here, Slurm's plugin would ask for no GPU of the profile's model.
        if resources["gpus"] is None and self._invocation.has_resource(rulename, "gpu_model"):
            return resources["processes"]
        return resources["gpus"] or 0

    def minutes(self, wildcards: Wildcards) -> int:
        """The sum of the `runtime` of a batch's jobs."""
        jobs = self._batch(wildcards).jobs
        return sum(job.context.get("runtime", _MINUTES_PER_SPLIT) for job in jobs)

    def _resources(self, stage: str, wildcards: Wildcards) -> Mapping[str, Any]:
        job = self._batch(wildcards).jobs[0] if stage in BATCHED else self._job(stage, wildcards)
        return job.context

    def _job(self, stage: str, wildcards: Wildcards) -> Job:
        if (key := (stage, *wildcards)) not in self._found:
            path = STAGES[stage].path(self._build.results, **wildcards)
            if path not in self._jobs:
                with exiting_on_error():
                    raise FedpipeError(f"the config does not name {path}. Add it to `experiments`.")
            self._found[key] = self._jobs[path]
        return self._found[key]

    def _batch(self, wildcards: Wildcards) -> JobBatch:
        name = wildcards["batch"]
        return self._build.pending.batches.get(name) or JobBatch.read(self._build.batch_list(name))

    def _is_stale(self, output: Path) -> bool:
        stale = self._build.pending.stale
        if output in stale and output not in self._announced:
            self._announced.add(output)
            self._build.request([output])
            if stale[output] not in (MISSING, INPUT_CHANGED):
                logger.info(f"{output} is out of date: {stale[output]}.")
        return output in stale

    def _awaited(self, path: Path) -> Path:
        return self._build.stamps.get(path, path)

    @cached_property
    def _last_markers(self) -> dict[str, Path]:
        return last_markers(self._build.results)

    def _in_rule(self, path: Path) -> str:
        """Return `path` such that it is right once Snakemake has added a module's prefix."""
        build = self._build
        if build.results == build.rule_results:
            return str(path)
        if path.is_relative_to(build.results):
            return str(build.rule_results / path.relative_to(build.results))
        return str(path.absolute())
