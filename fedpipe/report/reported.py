"""Which metric and which round of a dataset's runs are reported, and when they reach a target."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.report.metrics import BY_NAME, COSTS, LOSS, PERPLEXITY, Metric, check_target
from fedpipe.report.runs import Run

# How a caption names each value of `report.round`.
ROUNDS = {
    "last": "after the last round",
    "best_val": "in the round with the best validation score",
    "best_test": "in the round with the best test score, which is optimistic",
}


def listed_metrics(runs: Sequence[Run], names: Sequence[str]) -> list[Metric]:
    """Return those of `names` that any run has. A config's datasets may have different tasks."""
    lines = [run.lines[-1] for run in runs if run.lines]
    metrics = map(BY_NAME.__getitem__, names)
    return [one for one in metrics if any(one.value_in(line) is not None for line in lines)]


def main_metric(runs: Sequence[Run], names: Sequence[str] = ()) -> Metric:
    """Return the first listed score, or else the one that suits the runs.

    Rounds and swept keys are chosen by this metric, so it must have a counterpart on validation.
    """
    if listed := [metric for metric in listed_metrics(runs, names) if metric.val_name]:
        return listed[0]
    if any(PERPLEXITY.value_in(run.reported) for run in runs):
        return PERPLEXITY
    plain = runs[0].metrics[0]
    # With personal parameters, the server's own are never trained, so its score means nothing.
    personal, personalised = plain.personal(), (r for r in runs if r.record.get("personalised"))
    return personal if any(personal.name in run.reported for run in personalised) else plain


def tuning_metric(runs: Sequence[Run], main: Metric, names: Sequence[str] = ()) -> Metric:
    """Return what chooses among `runs`, which is `main` unless they all have one of their own."""
    own = {(run.own_metric, run.record["settings"].get("loss")) for run in runs}
    (metric, _), is_listed = own.pop(), main.name in names
    if own or metric is None or is_listed:
        return main
    return metric.personal() if main.name.startswith("personal_") and metric != LOSS else metric


def target_metric(runs: Sequence[Run], names: Sequence[str]) -> Metric:
    """Return the metric that `report.target` is a value of."""
    scores = (metric for metric in listed_metrics(runs, names) if metric not in COSTS)
    return next(scores, None) or main_metric(runs)


def at_reported_round(runs: Sequence[Run], settings: Mapping[str, Any]) -> list[Run]:
    """Return a dataset's runs, each set to the round that `report.round` asks for."""
    if (rule := settings["round"]) == "last" or not runs:
        return list(runs)
    main, chosen = main_metric(runs, names := settings["metrics"] or ()), []
    for run in runs:
        metric = tuning_metric([run], main, names)
        on_val = _best_line(run, metric, "val")
        if rule == "best_val" and on_val is None and run.reported:
            raise FedpipeError(
                f"`report.round` is best_val, but {run.entry['path']} has no {metric.val_name}. "
                "Give its experiment a `val_ratio`, with `val_by: rows` if it has users, or set "
                "`round: last`, which trains nothing."
            )
        shown = on_val if rule == "best_val" else _best_line(run, main, "test")
        shown, on_val = (-1 if line is None else line for line in (shown, on_val))
        chosen.append(replace(run, reported_line=shown, tuning_line=on_val))
    return chosen


def _best_line(run: Run, metric: Metric, part: str) -> int | None:
    """Return the index of the earliest round with the best score."""
    values = (metric.value_in(line, part) for line in run.lines)
    scores = {index: metric.sign * v for index, v in enumerate(values) if v is not None}
    return max(scores, key=scores.__getitem__, default=None)


def line_at_target(run: Run, metric: Metric, target: float) -> Mapping[str, Any] | None:
    """Return the first round's line in which `metric` is at `target` or better.

    A run that diverged has none, whatever it reached on the way.
    """
    check_target(metric, target)
    unscaled = replace(metric, scale=1)
    for line in run.lines if run.reported else ():
        if (value := unscaled.value_in(line)) is not None and metric.sign * (value - target) >= 0:
            return line
    return None
