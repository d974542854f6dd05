"""The search stage: try out one cell's candidates on its first seed, and record the finalists."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from fedpipe.errors import FedpipeError, Stopped, error_context
from fedpipe.pipeline import logs
from fedpipe.pipeline.checked_config import AUTO
from fedpipe.pipeline.job import Job, Params, has_user_code
from fedpipe.pipeline.stages import train
from fedpipe.pipeline.stages.base import Plan, Stage
from fedpipe.pipeline.stages.train import earlier_runs, launch
from fedpipe.pipeline.stages.train.identity import (
    NOT_IN_IDENTITY,
    name_of,
    params_of,
    user_code_hashes,
)
from fedpipe.pipeline.stages.train.planning import Site, Sweep, each_once, sweeps
from fedpipe.pipeline.stages.tuning import halving
from fedpipe.pipeline.stages.tuning.sources import require_validation_rows, stored_run
from fedpipe.pipeline.worker import Worker, WorkerDied, on_stop
from fedpipe.report.metrics import LOSS
from fedpipe.report.tuning import SCORING, as_tuned
from fedpipe.store.atomic import read_json, write_json
from fedpipe.store.digest import json_digest
from fedpipe.store.run import RunFolder
from fedpipe.store.sealed_json import SEARCH, write_sealed

_log = logging.getLogger(__name__)

WHY = "a search chooses by validation scores"


class Search(NamedTuple):
    job: Job
    sites: list[Site]  # one for each seed
    numbers: list[int]  # of the experiment's runs that are its candidates


def searches_of(sweep: Sweep) -> Iterator[Search]:
    if not sweep.searches:
        return
    seeds: dict[Path, list[Site]] = {}
    for site in sweep.sites:
        seeds.setdefault(site.split.parent, []).append(site)
    with error_context(f"experiment {sweep.number + 1}"):
        if sweep.experiment.tuned_from:
            raise FedpipeError(
                "`tuned_from` does not combine with a search. Set `search: grid`, and leave `lr` "
                "out or give it numbers."
            )
        if "lr" not in sweep.rule["tune"] and any(r["lr"] == AUTO for r in sweep.experiment.runs):
            raise FedpipeError("`lr: auto` needs `lr` among the keys in `report.tune`.")
        for sites in seeds.values():
            require_validation_rows(sites[0].dataset, sites[0].settings, WHY)
            for numbers in sweep.searches:
                yield Search(_job(sweep, sites[0], numbers), sites, numbers)


def _job(sweep: Sweep, site: Site, numbers: list[int]) -> Job:
    runs: list[Params] = [sweep.experiment.runs[number] for number in numbers]
    candidates = [{k: v for k, v in flags.items() if k not in NOT_IN_IDENTITY} for flags in runs]
    own = {"candidates": candidates, "rule": {key: sweep.rule[key] for key in SCORING}}
    first = halving.with_ladders(runs)
    name = f"{name_of({**first[0], 'lr': None})[:60]}_{json_digest([own, site.settings])[:8]}"
    params = params_of(first[0]) | own
    if any(hashes := list(map(user_code_hashes, runs))):
        params["code_sha256"] = json_digest(hashes)
    output = STAGE.path(sweep.plan.results, search=name, **site.wildcards)
    job, length = sweep.job(STAGE.name, output, params, site, runs), halving.length(len(first))
    # A ladder may grow, and a finalist that diverges be replaced.
    runtime = math.ceil(job.context["runtime"] * (length + 1))
    return replace(job, context={**job.context, "length": length, "runtime": runtime})


def plan_search(plan: Plan) -> Iterable[Job]:
    return each_once(one.job for sweep in sweeps(plan) for one in searches_of(sweep)).values()


def search(job: Job) -> None:
    train.require_validation(job, WHY)
    trials = _Trials(job)
    finalists = halving.finalists(job.params["candidates"], trials.rank)
    ends = [trials.rank(flags, Fraction(1)) for flags in finalists]
    outcome = {
        "metric": trials.metric,
        "candidates": list(trials.records.values()),
        "finalists": finalists,
        "gap": None if halving.LOST in ends else ends[0][0] - ends[1][0],
    }
    contents = {"params": job.params, "outcome": outcome, "made_by": [*trials.made_by.values()]}
    write_sealed(job.output, "search", contents)


class _Trials:
    """Trains candidates as far as their scores are asked for, and keeps a record of each."""

    def __init__(self, job: Job) -> None:
        self._job, self._spent = job, Fraction(0)
        self._ranks: dict[tuple[str, Fraction], tuple[float, ...]] = {}
        self.records: dict[str, dict[str, Any]] = {}
        self.metric: str | None = None
        self.made_by: dict[str, Params] = {}  # what tells whether the code has changed since

    def rank(self, flags: Params, share: Fraction) -> tuple[float, ...]:
        name = name_of(flags)
        # Each pauses everywhere on its way, so that its folder can serve any other search.
        for before, pause in pairwise((Fraction(0), *halving.PAUSES)):
            if pause <= share and (name, pause) not in self._ranks:
                self._ranks[name, pause] = self._try(name, flags, pause)
                self._spent += pause - before
                done = min(0.99, self._spent / self._job.context["length"])
                _log.info("\n%s%d%%", logs.DONE, 100 * done)
        return self._ranks[name, share]

    def _try(self, name: str, flags: Params, share: Fraction) -> tuple[float, ...]:
        job = train.run_job(self._job, flags)
        folder = earlier_runs.candidate_path(job.output.parent)
        lines = _paused(
            replace(job, output=folder / "done"), halving.pause_round(flags["rounds"], share)
        )
        entry: dict[str, Any] = {"name": name, "folder": Path(*folder.parts[-5:]).as_posix()}
        entry = self.records.setdefault(name, entry | {"params": params_of(flags), "scores": {}})
        entry["scores"][str(share)], record = None, RunFolder(folder).record()
        entry["params"]["loss"] = record["settings"]["loss"]
        code = {key: record.get(key, {}) for key in ("code", "built_in", "versions")}
        self.made_by[json_digest(code)] = code | {"settings": record["settings"]}
        if not lines:
            return halving.LOST
        [run], metric = as_tuned([stored_run(RunFolder(folder), lines)], self._job.params["rule"])
        score = entry["scores"][str(share)] = metric.value_in(run.for_tuning, "val")
        if score is None and run.reported and metric.val_name not in run.for_tuning:
            raise FedpipeError(
                f"{WHY}, and {folder} has no {metric.val_name}. If its method is personalised, "
                "set `val_by: rows`."
            )
        if self.metric not in (None, metric.val_name) and run.reported:
            raise FedpipeError(
                f"some candidates would be scored by {self.metric}, and others by "
                f"{metric.val_name}. In `report.metrics`, first list one that all record in "
                "every round."
            )
        self.metric = metric.val_name if run.reported else self.metric
        # Among few rows, accuracies are often equal.
        loss = LOSS.value_in(run.for_tuning, "val") or 0
        return halving.LOST if score is None else (metric.sign * score, -loss)


def _paused(job: Job, number: int) -> list[dict[str, Any]]:
    """Return a candidate's metrics as they are when it pauses after this round; [] if diverged."""
    with train.taken(job) as (job, run, wanted):
        if reason := wanted.stale_reason(run):
            earlier_runs.move_to_stale(run, reason)
        # A copy, since a run that goes on drops an evaluation that was only due to the pause.
        if not (kept := run.path / f"round-{number}.json").exists():
            run.write_job(dict(job.params))
            start = partial(launch.start_run, job, number)
            _in_a_fork(start) if has_user_code(job.params) else start()
            lines = run.metrics()
            write_json(kept, lines if len(lines) == number else [])
        return read_json(kept)


def _in_a_fork(start: Callable[[], None]) -> None:
    """The user's code may leave any state behind, which must not reach the next candidate."""

    def attempt(_: int) -> FedpipeError | None:
        try:
            start()
        except FedpipeError as error:
            return error
        return None

    def pass_on(*_: object) -> None:
        errors.append(Stopped("a signal stopped the search. The same command resumes it."))
        worker.stop()

    worker, errors = Worker(attempt), list[FedpipeError | None]()
    with closing(worker), on_stop(pass_on):
        try:
            errors.append(worker.run(0))
        except WorkerDied as death:
            errors.append(FedpipeError(str(death)))
    for error in filter(None, errors):
        raise error


STAGE = Stage(
    "search",
    output="{dataset}/searches/{setting}/{search}" + SEARCH,
    log="{dataset}/logs/searches/{setting}/{search}.log",
    plan=plan_search,
    run=search,
    outdated=train.STAGE.outdated,
    batch_setup=launch.prepare_process,
)
