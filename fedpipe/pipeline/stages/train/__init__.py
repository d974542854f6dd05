"""The train stage: one run on one split, continued from any earlier work on it.

planning.py      The splits, contexts and searches of an experiment's runs
identity.py      A run's params and folder name
earlier_runs.py  Setting a stale run aside, restoring one, and finding a shorter one to extend
launch.py        Calling `fedpipe.training.run`, in this process or under torchrun
"""

import json
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import product
from pathlib import Path

from fedpipe.errors import FedpipeError
from fedpipe.partition.own_rows import own_rows
from fedpipe.pipeline.job import Job, Params
from fedpipe.pipeline.origin import stored_params
from fedpipe.pipeline.stages.base import Plan, Stage
from fedpipe.pipeline.stages.split import STAGE as SPLIT
from fedpipe.pipeline.stages.split import other_settings
from fedpipe.pipeline.stages.train import earlier_runs, launch
from fedpipe.pipeline.stages.train.identity import (
    name_of,
    other_names,
    params_of,
    user_code_hashes,
)
from fedpipe.pipeline.stages.train.planning import each_once, sweeps
from fedpipe.store.locks import folder_lock
from fedpipe.store.run import RunFolder
from fedpipe.store.split import SplitFile
from fedpipe.training.api.algorithm import Algorithm
from fedpipe.training.api.part import overrides
from fedpipe.training.methods.algorithms import ALGORITHMS
from fedpipe.training.settings.combinations import personal_selectors
from fedpipe.training.settings.requirements import check_clients

_log = logging.getLogger(__name__)

# A run that a killed build left behind takes a moment to notice, save a checkpoint and exit.
_SECONDS_TO_WAIT = 60


def plan_train(plan: Plan) -> Iterable[Job]:
    found, names = [], dict[str, str]()  # by params, as a default may be spelt out or not
    elsewhere: dict[Path, Iterable[tuple[str, str]]] = {}
    for sweep in (one for one in sweeps(plan) if not one.experiment.tuned_from):
        runs, searched = [], {number for numbers in sweep.searches for number in numbers}
        for number, flags in enumerate(sweep.experiment.runs):
            if number not in searched:
                params, settings = params_of(flags), [(sweep.experiment.given[number], flags)]
                name = names.setdefault(json.dumps(params, sort_keys=True), name_of(flags))
                runs.append((number, settings, params, name, {name, *other_names(flags)}))
        for site in sweep.sites:
            of_split = {site.split.parent.name, *other_settings(site.settings)}
            for number, settings, params, name, of_run in runs:
                output = STAGE.path(plan.results, run=name, **site.wildcards)
                found.append(job := sweep.job(STAGE.name, output, params, site, [settings[0][1]]))
                sweep.show(job, site, number, settings)
                if len(of_split) * len(of_run) > 1:
                    elsewhere[output] = product(of_split, of_run)
    jobs = each_once(found)
    for output, places in elsewhere.items():
        jobs[output] = _with_other_folders(jobs[output], places, jobs.__contains__)
    return jobs.values()


def run_job(job: Job, flags: Params) -> Job:
    """Return the job of a run that `job` has chosen, ready for `train`."""
    split, params = job.inputs["split"], params_of(flags)
    results, wildcards = SPLIT.parse_output(split)
    output = STAGE.path(results, run=name_of(flags), **wildcards)
    inputs = {"split": split}
    if model := job.inputs.get(f"model {flags['model']}"):
        inputs["model"] = model
    run = Job(STAGE.name, output, params, inputs, {**job.context, "loss": flags["loss"]})
    places = product([split.parent.name], other_names(flags))
    run = _with_other_folders(run, places, lambda _: True)
    return replace(run, params=stored_params(run, STAGE.version))


def _with_other_folders(
    job: Job, places: Iterable[tuple[str, str]], is_planned: Callable[[Path], bool]
) -> Job:
    """Add the other folders that exist for the run, and for each whether the config names it."""
    own, others = job.output.parent, {}
    for setting, name in sorted(places):
        folder = own.parents[2] / setting / name / own.name
        if folder != own and earlier_runs.may_hold_a_run(folder):
            others[f"{setting}/{name}"] = is_planned(folder / job.output.name)
    return replace(job, context={**job.context, "other_folders": others}) if others else job


def train(job: Job) -> None:
    if job.context["needs_validation"]:
        require_validation(job, "`report.round` is best_val", ", or set `round: last`")
    with taken(job) as (job, run, wanted):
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


@contextmanager
def taken(job: Job) -> Iterator[tuple[Job, RunFolder, earlier_runs.WantedRun]]:
    """Check a run's job, and wait until no other is at work in its folder."""
    for needs in job.context.get("needs", ()):  # of the whole sweep, before any of it trains
        check_clients(needs, len(SplitFile(job.inputs["split"]).train))
    run = RunFolder(job.output.parent)
    # Not in the run's folder, which may be moved.
    lock = run.path.parents[3].joinpath("logs", *run.path.parts[-4:])
    with folder_lock(lock) if job.context["is_shared"] else nullcontext():
        # Hashed again, since in a long sweep the user may have edited the code after planning.
        job = replace(job, params={**job.params, **user_code_hashes(job.params)})
        _wait_until_free(run)
        yield job, run, earlier_runs.WantedRun(job.params, job.inputs["split"])


def require_validation(job: Job, why: str, otherwise: str = "") -> None:
    """Without validation scores nothing can be chosen, which would show only after training."""
    split, params = SplitFile(job.inputs["split"]), job.params
    if not len(split.val):
        raise FedpipeError(
            f"{why}, but this run's split has no validation rows. Give its experiment a "
            f"`val_ratio`{otherwise}."
        )
    algorithm = ALGORITHMS.get(params["algorithm"], Algorithm)
    is_personal = params["finetune_epochs"] or overrides(algorithm, Algorithm, "on_evaluate")
    if not (is_personal or params.get("client_models") or personal_selectors(params, algorithm)):
        return
    if "val" not in own_rows(split, split.open_data(), personal=True):
        raise FedpipeError(
            f"{why}, but this run is personalised, and no client has validation rows of its own. "
            f"Set `val_by: rows`{otherwise}."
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
