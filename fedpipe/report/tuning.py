"""Choosing among candidates, by their validation scores alone.

A candidate is the runs of one combination of the tuned keys, one for each seed.
"""

import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from fedpipe.report.conditions import Params, comparable, sort_key
from fedpipe.report.metrics import Metric
from fedpipe.report.reported import at_reported_round, listed_metrics, tuning_metric
from fedpipe.report.runs import Run

# The keys of `report` that decide a candidate's score, and those that decide a choice.
SCORING = "metrics", "minimize", "round"
RULE = "tune", *SCORING


class Trial(NamedTuple):
    """A candidate's mean validation scores. It has none where it diverged or was not run."""

    params: Params  # as `comparable` gives them
    early: float | None  # at a search's first pause
    final: float | None


def candidates_of(runs: Sequence[Run]) -> list[list[Run]]:
    """Group the runs of one cell. They are sorted, so that no tie depends on the config's order."""
    found: dict[str, list[Run]] = {}
    for run in sorted(runs, key=lambda run: (sort_key(comparable(run.params)), run.seed)):
        found.setdefault(run.name, []).append(run)
    return list(found.values())


def best_candidate(candidates: Sequence[Sequence[Run]], metric: Metric) -> Sequence[Run] | None:
    """Return the candidate that diverges least often and, after that, validates best.

    Return None if there are several, and none has a validation score.
    """
    scores = _scores(candidates, metric)
    ranks = [(share, metric.sign * (mean or 0)) for share, mean in scores]
    best = ranks.index(max(ranks))
    return candidates[best] if scores[best][0] or len(candidates) == 1 else None


def as_tuned(runs: Sequence[Run], rule: Mapping[str, Any]) -> tuple[list[Run], Metric]:
    """Return one cell's runs at the rounds that count, and the metric that they are tuned on."""
    listed = listed_metrics(runs, rule["metrics"], rule["minimize"])
    return at_reported_round(runs, rule), tuning_metric(runs, listed)


def trials_of(
    candidates: Sequence[Sequence[Run]], metric: Metric, tune: Collection[str]
) -> list[Trial]:
    """Return all that was tried for a cell, with the candidates that a search dropped."""
    searches = {run.search["path"]: run.search for runs in candidates for run in runs if run.search}
    trials = {
        one["name"]: Trial(
            comparable(one["params"], tune), next(iter(one["scores"].values())), None
        )
        for search in searches.values()
        for one in search["candidates"]
    }
    for runs, (_, mean) in zip(candidates, _scores(candidates, metric), strict=True):
        early = trials[runs[0].name].early if runs[0].name in trials else None
        trials[runs[0].name] = Trial(comparable(runs[0].params, tune), early, mean)
    return list(trials.values())


def keys_at_edge(chosen: Params, trials: Sequence[Trial], keys: Sequence[str]) -> list[str]:
    """Return the keys whose chosen value is the smallest or largest of three or more numbers."""
    found = []
    for key in keys:
        values = [trial.params.get(key) for trial in trials]
        tried: set[Any] = set(filter(is_number, values))
        if "full" in values or (key == "clip" and None in values):
            tried.add(math.inf)
        if len(tried) > 2 and chosen.get(key) in (min(tried), max(tried)):
            found.append(key)
    return found


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _scores(
    candidates: Sequence[Sequence[Run]], metric: Metric
) -> list[tuple[float, float | None]]:
    """Return the share of each candidate's seeds that have a validation score, and their mean."""
    # Only the seeds that all candidates have count, since each seed has its own validation rows.
    common = set.intersection(*({run.seed for run in runs} for runs in candidates))
    scores = []
    for runs in candidates:
        counted = [run for run in runs if run.seed in common or not common]
        values = [v for run in counted if (v := metric.value_in(run.for_tuning, "val")) is not None]
        scores.append((len(values) / len(counted), statistics.fmean(values) if values else None))
    return scores
