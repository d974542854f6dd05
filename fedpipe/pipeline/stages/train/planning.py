"""What is common to the plans of runs, of searches, and of the runs that a build chooses."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import product
from pathlib import Path
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.pipeline.checked_config import AUTO, DatasetConfig, Experiment
from fedpipe.pipeline.job import Job, Params
from fedpipe.pipeline.stages.base import Plan, Shown
from fedpipe.pipeline.stages.download import model_receipt
from fedpipe.pipeline.stages.split import split_job
from fedpipe.pipeline.stages.train.identity import NOT_IN_IDENTITY, params_of
from fedpipe.pretrained.names import is_pretrained
from fedpipe.report.conditions import comparable, is_tuned
from fedpipe.report.settings import report_settings
from fedpipe.report.tuning import RULE
from fedpipe.training.settings.requirements import client_needs

FINALISTS = 2
# The flags that a run gets from its job's context. A `loss` that was left out stays so.
_AS_GIVEN = *NOT_IN_IDENTITY, "loss"


@dataclass(frozen=True)
class Site:
    """One of an experiment's splits of one of its datasets."""

    number: int
    dataset: DatasetConfig
    settings: Params
    split: Path

    @cached_property
    def wildcards(self) -> dict[str, Any]:
        setting, seed = self.split.parent.name, self.settings["seed"]
        return {"dataset": self.dataset.name, "setting": setting, "seed": seed}


@dataclass(frozen=True)
class Sweep:
    """An experiment that trains, as it is planned."""

    plan: Plan
    number: int
    experiment: Experiment

    @cached_property
    def sites(self) -> list[Site]:
        experiment, results = self.experiment, self.plan.results
        datasets = map(self.plan.config.datasets.__getitem__, experiment.datasets)
        return [
            Site(number, dataset, settings, split_job(results, dataset.name, settings).output)
            for number, (dataset, settings) in enumerate(product(datasets, experiment.splits))
        ]

    @cached_property
    def rule(self) -> dict[str, Any]:
        """The keys of `report` by which its searches choose."""
        first, *others = (rule_of(self.plan, table) for table in self.experiment.tables)
        if any(other != first for other in others):
            raise FedpipeError(
                f"its search is in the tables {' and '.join(self.experiment.tables)}, which differ "
                f"in one of {', '.join(RULE)}. Keep one table, and give the other `tuned_from`."
            )
        return first

    @cached_property
    def searches(self) -> list[list[int]]:
        """For each row that is searched, the numbers of the runs that are its candidates."""
        runs, is_halving = self.experiment.runs, self.experiment.search == "halving"
        tune = rule_of(self.plan, self.experiment.tables[0])["tune"] if is_halving else ["lr"]
        rows: dict[str, list[int]] = {}
        for number, flags in enumerate(runs):
            if is_halving or flags["lr"] == AUTO:
                rows.setdefault(json.dumps(conditions(flags, tune)), []).append(number)
        return [
            numbers
            for numbers in rows.values()
            if len(numbers) > FINALISTS or any(runs[n]["lr"] == AUTO for n in numbers)
        ]

    def job(self, stage: str, output: Path, params: Params, site: Site, runs: list[Params]) -> Job:
        """Return a job that trains any of `runs` on the site's split."""
        inputs = {"split": site.split}
        for model in filter(is_pretrained, (flags["model"] for flags in runs)):
            name = "model" if stage == "train" else f"model {model}"
            inputs[name] = model_receipt(self.plan.results, site.dataset.name, model)
        context = self._context | {key: runs[0][key] for key in _AS_GIVEN}
        if "clients" not in site.settings:  # the planner could not check these
            context["needs"] = self._needs
        return Job(stage, output, params, inputs, context)

    def show(
        self, job: Job, site: Site, run: int, settings: Sequence[tuple[Params, Params]]
    ) -> None:
        self.plan.shown.append(Shown((self.number, site.number, run), job.output, settings))

    @cached_property
    def _context(self) -> dict[str, Any]:
        rounds = {rule_of(self.plan, table)["round"] for table in self.experiment.tables}
        # Where a build chooses runs, two of its jobs may come to train the same one.
        is_shared = any(
            one.tuned_from or one.search != "grid" or any(run["lr"] == AUTO for run in one.runs)
            for one in self.plan.config.experiments
        )
        own = {"needs_validation": "best_val" in rounds, "is_shared": is_shared}
        return self.experiment.resources | own

    @cached_property
    def _needs(self) -> list[Params]:
        return client_needs(self.experiment.runs)


@lru_cache(1)  # three stages plan from them
def sweeps(plan: Plan) -> list[Sweep]:
    numbered = enumerate(plan.config.experiments)
    return [Sweep(plan, number, one) for number, one in numbered if one.runs]


def rule_of(plan: Plan, table: str) -> dict[str, Any]:
    settings = report_settings(plan.config.report, table)
    return {key: settings[key] for key in RULE} | {"tune": list(settings["tune"])}


def conditions(flags: Params, tune: Collection[str]) -> list[tuple[str, str]]:
    """Return the settings that put a run into its row of a table."""
    flat = comparable(params_of(flags) | {"label": flags["label"]}, tune)
    keys = (key for key in flat if not is_tuned(key, tune) and not key.endswith("_sha256"))
    return sorted((key, repr(flat[key])) for key in keys)


def each_once(jobs: Iterable[Job]) -> dict[Path, Job]:
    """A job that two experiments name gets the larger resources."""
    found: dict[Path, Job] = {}
    for job in jobs:
        if earlier := found.get(job.output):
            job = replace(job, context=_merged(earlier.context, job.context))
        found[job.output] = job
    return found


def _merged(one: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, Any]:
    most = {
        key: max({one[key], other[key]} - {None}, default=None) for key in one.keys() - {"needs"}
    }
    most["needs"] = [*one.get("needs", ()), *other.get("needs", ())]
    # Each process needs a GPU of its own.
    return most | {"processes": most["gpus"] or most["processes"]}
