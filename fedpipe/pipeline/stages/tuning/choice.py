"""The choice stage: learn a run's settings from earlier results, train it, and record which it is.

The run is an ordinary one, in the folder that a grid would give it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from fedpipe.errors import FedpipeError, error_context
from fedpipe.pipeline.job import Job, Params
from fedpipe.pipeline.origin import chosen_run, read_origin
from fedpipe.pipeline.stages import train
from fedpipe.pipeline.stages.base import Plan, Stage
from fedpipe.pipeline.stages.train import launch
from fedpipe.pipeline.stages.train.identity import NOT_IN_IDENTITY, name_of, params_of
from fedpipe.pipeline.stages.train.planning import FINALISTS, Sweep, each_once, rule_of, sweeps
from fedpipe.pipeline.stages.tuning import halving, sources
from fedpipe.pipeline.stages.tuning.search import searches_of
from fedpipe.report.runs import Run
from fedpipe.report.tuning import as_tuned, best_candidate, candidates_of
from fedpipe.store.digest import json_digest
from fedpipe.store.run import RunFolder
from fedpipe.store.sealed_json import CHOICE, SEARCH, read_sealed, write_sealed
from fedpipe.training.settings.resolve import resolve_settings


def plan_choice(plan: Plan) -> Iterable[Job]:
    jobs = each_once(job for sweep in sweeps(plan) for job in _finalists(sweep))
    for sweep in (one for one in sweeps(plan) if one.experiment.tuned_from):
        with error_context(f"experiment {sweep.number + 1}: `tuned_from`"):
            jobs = each_once([*jobs.values(), *_from_table(sweep, {**plan.jobs, **jobs})])
    return jobs.values()


def _finalists(sweep: Sweep) -> Iterator[Job]:
    experiment = sweep.experiment
    for search, sites, numbers in searches_of(sweep):
        settings: list[Any] = [(experiment.given[n], experiment.runs[n]) for n in numbers]
        name = search.output.name.removesuffix(SEARCH)
        shared = {k: v for k, v in search.params.items() if k not in ("candidates", "rule")}
        awaited = {"search": search.output}
        for place in range(FINALISTS):
            outputs = {}
            for site in sites:
                output = STAGE.path(
                    sweep.plan.results, choice=f"{name}_{place + 1}", **site.wildcards
                )
                params = shared | {"search": name, "finalist": place}
                job = sweep.job(STAGE.name, output, params, site, [flags for _, flags in settings])
                sweep.show(job, site, numbers[0], settings)
                context = {**job.context, "depth": place}
                yield replace(job, inputs={**job.inputs, **awaited}, context=context)
                outputs[f"leader {site.split.stem}"] = output
            awaited = awaited | outputs  # the runner-up waits for the leader's seeds


def _from_table(sweep: Sweep, planned: dict[Path, Job]) -> Iterator[Job]:
    plan, experiment = sweep.plan, sweep.experiment
    rule = rule_of(plan, table := experiment.tuned_from or "")
    later = (one for one in plan.config.experiments[sweep.number + 1 :] if one.tuned_from)
    if table not in experiment.tables and any(table in one.tables for one in later):
        raise FedpipeError(f"put this experiment below all that add to {table} with `tuned_from`.")
    takes_any = False
    cells = sources.Cells(plan, table, planned, rule["tune"])
    pairs = list(enumerate(zip(experiment.given, experiment.runs, strict=True)))
    for site, (number, (given, flags)) in product(sweep.sites, pairs):
        cell = cells.nearest(site, flags)
        keys, settings = sources.what_is_taken(cell, given, rule["tune"])
        takes_any |= bool(keys)
        if len(settings) > 1:
            source = planned[planned[cell[0].output].inputs["split"]].params
            sources.require_validation_rows(site.dataset, source, f"the table {table} must choose")
        own = {k: v for k, v in given.items() if k not in NOT_IN_IDENTITY}
        own = {"given": own, "taken": keys, "table": table, "rule": rule}
        inputs = {one.output.relative_to(plan.results).as_posix(): one.output for one in cell}
        name = f"{name_of(flags)[:60]}_{json_digest([own, sorted(inputs)])[:8]}"
        output = STAGE.path(plan.results, choice=name, **site.wildcards)
        runs = [complete for _, complete in settings]
        job = sweep.job(STAGE.name, output, params_of(runs[0]) | own, site, runs)
        depth = 1 + max(planned[one.output].context.get("depth", 0) for one in cell)
        job = replace(job, inputs={**job.inputs, **inputs}, context={**job.context, "depth": depth})
        sweep.show(job, site, number, settings)
        yield job
    if not takes_any:
        raise FedpipeError(
            f"there is nothing to take from {table}. Leave out of `train` the keys that it tunes."
        )


def choose(job: Job) -> None:
    results = job.output.parents[4]
    if search := job.inputs.get("search"):
        flags, outcome = _finalist(job), {"search": search.relative_to(results).as_posix()}
    else:
        given = sources.with_values(job.params["given"], job.params["taken"], _best_of_source(job))
        flags, outcome = resolve_settings(given), {k: job.params[k] for k in ("table", "taken")}
    train.train(run := train.run_job(job, flags))
    outcome["run"] = run.output.parent.relative_to(results).as_posix()
    outcome["run_digest"] = read_origin(run.output).digest
    write_sealed(job.output, "choice", {"params": job.params, "outcome": outcome})


def _finalist(job: Job) -> Params:
    """A runner-up that cannot win any more stands down, and its job names the leader's run."""
    search = read_sealed(job.inputs["search"], "search")
    leader, runner_up = search["outcome"]["finalists"]
    if not job.params["finalist"]:
        return leader
    runs, metric = as_tuned(_earlier_runs(job), search["params"]["rule"])
    scores = [metric.value_in(run.for_tuning, "val") for run in runs]
    return runner_up if halving.is_open(scores, search["outcome"]["gap"]) else leader


def _earlier_runs(job: Job) -> list[Run]:
    folders = {chosen_run(p) for p in job.inputs.values() if p.name.endswith(CHOICE)}
    folders |= {RunFolder(path.parent) for path in job.inputs.values() if path.name == "done"}
    return list(map(sources.stored_run, folders))


def _best_of_source(job: Job) -> Params:
    runs, metric = as_tuned(_earlier_runs(job), job.params["rule"])
    if not (best := best_candidate(candidates_of(runs), metric)):
        raise FedpipeError(
            f"the table {job.params['table']} chose nothing for `tuned_from`: its runs have no "
            f"{metric.val_name}. Give them a `val_ratio` or, if all diverged, other values."
        )
    return best[0].params


STAGE = Stage(
    "choice",
    output="{dataset}/choices/{setting}/{choice}/seed-{seed}" + CHOICE,
    log="{dataset}/logs/choices/{setting}/{choice}/seed-{seed}.log",
    plan=plan_choice,
    run=choose,
    outdated=train.STAGE.outdated,
    batch_setup=launch.prepare_process,
)
