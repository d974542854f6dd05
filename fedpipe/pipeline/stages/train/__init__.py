"""The train stage: one run on one split, continued from any earlier work on it.

identity.py      A run's params and folder name
earlier_runs.py  Setting a stale run aside, restoring one, and finding a shorter one to extend
launch.py        Calling `fedpipe.training.run`, in this process or under torchrun
"""

import json
import logging
import time
from collections.abc import Container, Iterable
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.partition.own_rows import own_rows
from fedpipe.pipeline.job import Job, Params
from fedpipe.pipeline.stages.base import Plan, Stage
from fedpipe.pipeline.stages.download import model_receipt
from fedpipe.pipeline.stages.split import other_settings, split_job
from fedpipe.pipeline.stages.train import earlier_runs, launch
from fedpipe.pipeline.stages.train.identity import (
    NOT_IN_IDENTITY,
    name_of,
    other_names,
    params_of,
    user_code_hashes,
)
from fedpipe.pretrained.names import is_pretrained
from fedpipe.report.settings import report_settings
from fedpipe.store.run import RunFolder
from fedpipe.store.split import SplitFile
from fedpipe.training.api.algorithm import Algorithm
from fedpipe.training.api.part import overrides
from fedpipe.training.methods.algorithms import ALGORITHMS
from fedpipe.training.settings.combinations import personal_selectors
from fedpipe.training.settings.requirements import check_clients, client_needs

_log = logging.getLogger(__name__)

# A run that a killed build left behind takes a moment to notice, save a checkpoint and exit.
_SECONDS_TO_WAIT = 60
# The flags that a run gets from its job's context. A `loss` that was left out stays so.
_AS_GIVEN = *NOT_IN_IDENTITY, "loss"


def plan_train(plan: Plan) -> Iterable[Job]:
    jobs: dict[Path, Job] = {}
    names: dict[str, str] = {}  # by params, as a default may be spelt out or not
    elsewhere: dict[Path, Iterable[tuple[str, str]]] = {}
    for experiment in (one for one in plan.config.experiments if one.runs):
        rounds = {report_settings(plan.config.report, name)["round"] for name in experiment.tables}
        shared = experiment.resources | {"needs_validation": "best_val" in rounds}
        runs, needs = [], client_needs(experiment.runs)
        for flags in experiment.runs:
            params, context = params_of(flags), shared | _own_context(flags, experiment.tables)
            name = names.setdefault(json.dumps(params, sort_keys=True), name_of(flags))
            runs.append((name, {name, *other_names(flags)}, params, context))
        for typed, settings in product(experiment.datasets, experiment.splits):
            dataset, seed = plan.config.datasets[typed].name, settings["seed"]
            split = split_job(plan.results, dataset, settings).output
            wildcards = {"dataset": dataset, "setting": split.parent.name, "seed": seed}
            of_split = {split.parent.name, *other_settings(settings)}
            for name, of_run, params, context in runs:
                output = STAGE.path(plan.results, run=name, **wildcards)
                if "clients" not in settings:  # the planner could not check these
                    context = context | {"needs": needs}
                if output in jobs:
                    context = _merged(jobs[output].context, context)
                inputs = {"split": split}
                if is_pretrained(params["model"]):
                    inputs["model"] = model_receipt(plan.results, dataset, params["model"])
                jobs[output] = Job(STAGE.name, output, params, inputs, context)
                if len(of_split) * len(of_run) > 1:
                    elsewhere[output] = product(of_split, of_run)
    for output, places in elsewhere.items():
        jobs[output] = _with_other_folders(jobs[output], places, jobs)
    return jobs.values()


def _with_other_folders(
    job: Job, places: Iterable[tuple[str, str]], planned: Container[Path]
) -> Job:
    """Add the other folders that exist for the run, and for each whether the config names it."""
    own, others = job.output.parent, {}
    for setting, name in sorted(places):
        folder = own.parents[2] / setting / name / own.name
        if folder != own and earlier_runs.may_hold_a_run(folder):
            others[f"{setting}/{name}"] = folder / job.output.name in planned
    return replace(job, context={**job.context, "other_folders": others}) if others else job


def _own_context(flags: Params, tables: Iterable[str]) -> dict[str, Any]:
    """`tables` maps each table that shows the run to the run's label there."""
    return {
        **{key: flags[key] for key in _AS_GIVEN},
        "tables": dict.fromkeys(tables, flags["label"]),
    }


def _merged(one: Params, other: Params) -> dict[str, Any]:
    """A run that two experiments name is in the tables of both, and gets the larger resources."""
    tables = dict(one["tables"])
    for name, label in other["tables"].items():
        if label and tables.get(name) not in (None, label):
            raise FedpipeError(
                f"one run has two labels, {tables[name]!r} and {label!r}. A `label` is no part of "
                "a run's identity: change a setting too, keep one, or name another `table`."
            )
        tables[name] = label or tables.get(name)
    most = {
        key: max({one[key], other[key]} - {None}, default=None)
        for key in one.keys() - {"tables", "needs"}
    }
    most["needs"] = [*one.get("needs", ()), *other.get("needs", ())]
    # Each process needs a GPU of its own.
    return most | {"tables": tables, "processes": most["gpus"] or most["processes"]}


def train(job: Job) -> None:
    if job.context["needs_validation"]:
        _require_validation(job)
    for needs in job.context.get("needs", ()):  # of the whole sweep, before any of it trains
        check_clients(needs, len(SplitFile(job.inputs["split"]).train))
    run = RunFolder(job.output.parent)
    # Hashed again, since in a long sweep the user may have edited the code after planning.
    job = replace(job, params={**job.params, **user_code_hashes(job.params)})
    _wait_until_free(run)
    wanted = earlier_runs.WantedRun(job.params, job.inputs["split"])
    earlier_runs.settle(run, wanted, job.context.get("other_folders", {}))
    if not run.has_ended():
        job.output.unlink(missing_ok=True)
        run.write_job(dict(job.params))
        if not run.checkpoints():
            launch.extend(earlier_runs.shorter_runs(run, wanted), run)
        launch.start_run(job)
    if run.record()["status"] == "diverged" or run.record().get("exploded"):
        _log.warning("%s diverged. That is recorded, and the sweep goes on.", run.path)
    run.write_job(dict(job.params))
    job.output.touch()


def _require_validation(job: Job) -> None:
    """The report would refuse `best_val` without validation scores too, but after all training."""
    split, params = SplitFile(job.inputs["split"]), job.params
    if not len(split.val):
        raise FedpipeError(
            "`report.round` is best_val, but this run's split has no validation rows. Give its "
            "experiment a `val_ratio`, or set `round: last`."
        )
    algorithm = ALGORITHMS.get(params["algorithm"], Algorithm)
    is_personal = params["finetune_epochs"] or overrides(algorithm, Algorithm, "on_evaluate")
    if not (is_personal or params.get("client_models") or personal_selectors(params, algorithm)):
        return
    if "val" not in own_rows(split, split.open_data(), personal=True):
        raise FedpipeError(
            "`report.round` is best_val, but this run is personalised, and no client has "
            "validation rows of its own. Set `val_by: rows`, or `round: last`."
        )


def _wait_until_free(run: RunFolder) -> None:
    deadline = time.monotonic() + _SECONDS_TO_WAIT
    while run.is_running():
        if time.monotonic() > deadline:
            raise FedpipeError(
                "another process is training this run, perhaps a cluster job of an earlier build. "
                "Wait for it or cancel it, and build again."
            )
        time.sleep(0.1)


STAGE = Stage(
    "train",
    # Not model.pt: Snakemake deletes a job's outputs before the job starts, and when it fails.
    output="{dataset}/runs/{setting}/{run}/seed-{seed}/done",
    log="{dataset}/logs/runs/{setting}/{run}/seed-{seed}.log",
    plan=plan_train,
    run=train,
    outdated=lambda _, origin: origin.info["changed"],
    batch_setup=launch.prepare_process,
)
