"""Which metric and which round of a dataset's runs are reported, and when they reach a target."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fedpipe.errors import FedpipeError, error_context, unknown_name
from fedpipe.report.metrics import (
    BY_NAME,
    COSTS,
    LOSS,
    PERPLEXITY,
    Metric,
    check_target,
    find_metric,
    logged_metric,
    variants,
)
from fedpipe.report.runs import Run
from fedpipe.training.settings.slots import users_code

# How a caption names each value of `report.round`.
ROUNDS = {
    "last": "after the last round",
    "best_val": "in the round with the best validation score",
    "best_test": "in the round with the best test score, which is optimistic",
}
_NO_RESULTS = "seconds", "bytes_up", "bytes_down", "personalised"


def recorded_metrics(runs: Sequence[Run], minimize: Collection[str] = ()) -> dict[str, Metric]:
    """Return, by name, each metric that any run ends with: built in, of its task, or logged."""
    tasks = dict.fromkeys(tuple(run.metrics) for run in runs)
    known = BY_NAME | {metric.name: metric for of_task in tasks for metric in variants(of_task)}
    lines = [run.lines[-1] for run in runs if run.lines]
    for name in dict.fromkeys(name for line in lines for name in line):
        if name not in known and name not in _NO_RESULTS and not name.startswith("val_"):
            known[name] = logged_metric(name, minimize)
    return {k: m for k, m in known.items() if any(m.value_in(one) is not None for one in lines)}


def listed_metrics(
    runs: Sequence[Run], names: Sequence[str] | None, minimize: Collection[str] | None = None
) -> list[Metric]:
    """Return those of `names` that any run has. A config's datasets may have different tasks."""
    known = recorded_metrics(runs, minimize or ()) if names else {}
    found = dict.fromkeys(find_metric(name, known) for name in names or ())
    return [known[name] for name in found if name]


def check_own_metrics(runs: Sequence[Run], keys: Mapping[str, Any]) -> None:
    """Refuse the user's own names in `metrics` and `minimize` that have no effect on these runs."""
    own = {k: [n for n in keys.get(k) or () if n not in BY_NAME] for k in ("metrics", "minimize")}
    if not any(own.values()):
        return
    # Code whose runs have all diverged has not shown what it records.
    ended = {name for run in runs if run.reported for name in users_code(run.params).values()}
    if not ended or not all(ended.issuperset(users_code(run.params).values()) for run in runs):
        return
    known = recorded_metrics(runs, own["minimize"])
    for key, name in ((k, n) for k, names in own.items() for n in names):
        with error_context(f"`{key}`"):
            if not (found := find_metric(name, known)):
                raise FedpipeError(
                    f"{unknown_name('metric', name, known)} These are what the runs end with. "
                    "Correct the name and build again: the runs are kept."
                )
            if key == "minimize" and known[found].sign > 0:
                raise FedpipeError(
                    f"{found} is a metric of your task, by which higher is better. Name it in the "
                    "task's own `minimize`."
                )


def main_metric(runs: Sequence[Run], listed: Sequence[Metric] = ()) -> Metric:
    """Return the first listed score, or else the one that suits the runs.

    Rounds and swept keys are chosen by this metric, so it must not need the test rows.
    """
    if scores := [metric for metric in listed if metric.val_name]:
        return scores[0]
    if any(PERPLEXITY.value_in(run.reported) for run in runs):
        return PERPLEXITY
    plain = runs[0].metrics[0]
    # With personal parameters, the server's own are never trained, so its score means nothing.
    personal, personalised = plain.personal(), (r for r in runs if r.record.get("personalised"))
    return personal if any(personal.name in run.reported for run in personalised) else plain


def tuning_metric(runs: Sequence[Run], listed: Sequence[Metric] = ()) -> Metric:
    """Return what chooses among `runs`. A baseline may lack what another method logs."""
    had = [m for m in listed if any(m.value_in(run.reported, "val") is not None for run in runs)]
    main = main_metric(runs, had)
    own = {(run.own_metric, run.record["settings"].get("loss")) for run in runs}
    (metric, _) = own.pop()
    if own or metric is None or main in had:
        return main
    return metric.personal() if main.name.startswith("personal_") and metric != LOSS else metric


def target_metric(runs: Sequence[Run], listed: Sequence[Metric]) -> Metric:
    """Return the metric that `report.target` is a value of."""
    return next((metric for metric in listed if metric not in COSTS), None) or main_metric(runs)


def at_reported_round(runs: Sequence[Run], settings: Mapping[str, Any]) -> list[Run]:
    """Return a dataset's runs, each set to the round that `report.round` asks for."""
    if (rule := settings["round"]) == "last" or not runs:
        return list(runs)
    listed, chosen = listed_metrics(runs, settings["metrics"], settings["minimize"]), []
    main = main_metric(runs, listed)
    for run in runs:
        metric = tuning_metric([run], listed)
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
