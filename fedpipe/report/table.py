"""A dataset's results as a table of algorithm × split, tuned on validation data alone."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from fedpipe.report.conditions import (
    TUNED_FLAGS,
    Params,
    comparable,
    format_params,
    is_later_default,
    is_tuned,
    part_of,
    varying_by_part,
    varying_keys,
)
from fedpipe.report.metrics import Metric
from fedpipe.report.reported import ROUNDS, main_metric
from fedpipe.report.runs import Run

_Key = TypeVar("_Key", bound=Hashable)


@dataclass(frozen=True)
class Cell:
    """The result of one algorithm on one split setting, over seeds."""

    runs: Sequence[Run]  # one for each seed
    values: Sequence[float]  # the reported metric of each run that did not diverge
    chosen: str  # the tuned flags' values, where there was a choice
    candidates: int  # how many combinations of the tuned flags there were to choose from
    metric: Metric

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def std(self) -> float:
        return statistics.stdev(self.values) if len(self.values) > 1 else 0.0

    def skew(self, measure: str) -> float:
        return statistics.fmean(run.split["skew"].get(measure, 0) for run in self.runs)

    def __str__(self) -> str:
        diverged = len(self.runs) - len(self.values)
        if not self.values:
            return f"diverged ({diverged})"
        spread = f" ± {self.metric.text(self.std, like=self.mean)}" if len(self.values) > 1 else ""
        more = f"; {diverged} diverged" if diverged else ""
        return f"{self.metric.text(self.mean)}{spread} ({len(self.values)}{more})"


@dataclass(frozen=True)
class Table:
    dataset: str
    metric: Metric
    rows: list[str]
    columns: list[str]
    cells: Mapping[tuple[str, str], Cell]
    notes: list[str]
    when: str = ROUNDS["last"]
    name: str = ""  # the experiments' `table`
    reference: str = ""  # what a paper cites it by
    all_rows: Sequence[str] = ()  # of all the dataset's tables, so that a row keeps its colour

    @property
    def is_personal(self) -> bool:
        return self.metric.name.startswith("personal_")

    @property
    def compresses_uploads(self) -> bool:
        """Whether the uploads tell more than the total traffic, of which they are else half."""
        lines = (run.reported for cell in self.cells.values() for run in cell.runs)
        return any(line.get("total_bytes_up") != line.get("total_bytes_down") for line in lines)

    @property
    def caption(self) -> str:
        return (
            f"{_joined(self.dataset, self.name)}: {self.metric.title} {self.when}, as mean ± "
            "standard deviation over seeds (number of seeds)."
        )

    def text(self) -> list[list[str]]:
        """Return the header and then the rows, each as a list of strings."""
        body = [[r, *(str(self.cells.get((r, c), "–")) for c in self.columns)] for r in self.rows]
        return [["algorithm", *self.columns], *body]


def tabulate(
    dataset: str,
    runs: Sequence[Run],
    tune: Collection[str] = TUNED_FLAGS,
    metrics: Sequence[str] = (),
) -> Table:
    """Return the table of `runs`, with the keys in `tune` chosen for each cell on validation."""
    metric = main_metric(runs, metrics)
    params = {id(run): comparable(run.params, tune) for run in runs}
    runs = sorted(runs, key=lambda run: (_sort_key(params[id(run)]), run.seed))
    column_of = split_labels({run.setting: run.split["params"] for run in runs})
    row_of = _row_names(runs, params, tune)

    cells: dict[tuple[str, str], Cell] = {}
    notes = []
    for row, in_row in _group_by(runs, lambda run: row_of[id(run)]).items():
        columns = {
            column: list(_group_by(group, lambda run: run.name).values())
            for column, group in _group_by(in_row, lambda run: column_of[run.setting]).items()
        }
        keys = [k for k in varying_keys(params[id(run)] for run in in_row) if is_tuned(k, tune)]
        for column, candidates in columns.items():
            if best := candidates[0] if len(candidates) == 1 else _best(candidates, metric):
                chosen = format_params(params[id(best[0])], keys, name_unset=True)
                cells[row, column] = cell_of(best, metric, chosen, len(candidates))
                continue
            if any(run.reported for candidate in candidates for run in candidate):
                notes.append(_UNTUNED_NOTE)
            for candidate in candidates:
                name = _joined(row, format_params(params[id(candidate[0])], keys))
                cells[name, column] = cell_of(candidate, metric)

    personalised = any(run.record.get("personalised") and run.reported for run in runs)
    if personalised and not metric.name.startswith(("personal_", "unseen_")):
        is_scored = any(run.metrics[0].personal().name in run.reported for run in runs)
        notes.append(_SERVERS_NOTE if is_scored else _UNSCORED_NOTE)
    if clean := [run.entry["path"] for run in runs if _has_clean_validation(run)]:
        notes.append(_CLEAN_VALIDATION_NOTE.format(len(clean), clean[0]))
    rows, headers = list(dict.fromkeys(row for row, _ in cells)), list(column_of.values())
    choices = _choices(cells, rows, headers)
    if any(cell.candidates > 1 for cell in cells.values()):
        notes.append(_TUNED_NOTE.format(metric.bare_title, "; ".join(choices)))
    elif choices:
        notes.append(f"Set for each cell: {'; '.join(choices)}.")
    return Table(dataset, metric, rows, headers, cells, list(dict.fromkeys(notes)))


def _choices(
    cells: Mapping[tuple[str, str], Cell], rows: Sequence[str], columns: Sequence[str]
) -> list[str]:
    """Name each cell's tuned values, but only once where a whole row or table agrees."""
    if len(cells) > 1 and len(values := {cell.chosen for cell in cells.values()}) == 1:
        return [f"Every cell: {value}" for value in values if value]
    named = []
    for row in rows:
        chosen = {c: cells[row, c].chosen for c in columns if (row, c) in cells}
        if len(chosen) == len(columns) and len(values := set(chosen.values())) == 1:
            named += [f"{row}: {value}" for value in values if value]
        else:
            named += [f"{row} on {column}: {value}" for column, value in chosen.items() if value]
    return named


_TUNED_NOTE = "Hyperparameters were chosen by mean validation {}, never on test data. {}."
_UNSCORED_NOTE = (
    "No client has test rows of its own, so a personalised run shows only the server's model, in "
    "which personal parameters are untrained. Do not compare it with the others."
)
_SERVERS_NOTE = (
    "This is the score of the server's model, in which a personalised run's personal parameters "
    "are untrained."
)
_CLEAN_VALIDATION_NOTE = (
    "{:,} run(s) of an earlier release, such as {}, were validated on rows without feature_noise. "
    "To tune on the rows as their clients see them, delete those runs and build again."
)
_UNTUNED_NOTE = (
    "Where no run has a validation score, each swept value has its own row: nothing is chosen "
    "on test data. Set val_ratio to have the best one chosen."
)


def _has_clean_validation(run: Run) -> bool:
    """Return whether the first release validated this run without its split's feature noise."""
    affected = run.split["params"].get("feature_noise") and "val_accuracy" in run.reported
    return bool(affected) and not run.record.get("noisy_validation")


def _row_names(
    runs: Sequence[Run], params: Mapping[int, Params], tune: Collection[str]
) -> dict[int, str]:
    """Return each run's row, by its id: its label or algorithm, and the conditions that vary.

    A label speaks for all that its runs have in common.
    """
    names: dict[int, str] = {}
    by_label = _group_by(runs, lambda run: run.label or "")
    for label in sorted(by_label):
        group, taken = by_label[label], set(names.values())
        swept = varying_by_part(params[id(run)] for run in group)
        varying = sorted({key for key, _ in swept if not is_tuned(key, tune)})
        for run in group:
            own = params[id(run)]
            shown = [key for key in varying if key != "algorithm" or label]
            shown = [key for key in shown if "." not in key or (key, part_of(key, own)) in swept]
            shown = [key for key in shown if not is_later_default(key, own.get(key))]
            name = _joined(label or own["algorithm"], format_params(own, shown))
            names[id(run)] = f"{name} ({own['algorithm']})" if name in taken else name
    return names


def _joined(*words: str) -> str:
    return ", ".join(filter(None, words))


def cell_of(runs: Sequence[Run], metric: Metric, chosen: str = "", candidates: int = 1) -> Cell:
    values = [value for run in runs if (value := metric.value_in(run.reported)) is not None]
    return Cell(runs, values, chosen, candidates, metric)


def _best(candidates: Sequence[Sequence[Run]], metric: Metric) -> Sequence[Run] | None:
    """Return the candidate that diverges least often and, after that, validates best.

    A candidate is the runs of one combination of flags. Returns None without validation scores.
    """
    # Only the seeds that all candidates have count, since each seed has its own validation rows.
    common = set.intersection(*({run.seed for run in runs} for runs in candidates))

    def score(runs: Sequence[Run]) -> tuple[float, float]:
        values = [
            metric.value_in(run.for_tuning, "val")
            for run in runs
            if run.seed in common or not common
        ]
        scored = [metric.sign * value for value in values if value is not None]
        return len(scored) / len(values), statistics.fmean(scored) if scored else 0

    best = max(candidates, key=score)
    return best if score(best)[0] else None


def split_labels(settings: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Return a label for each split setting, made of the keys that differ, in natural order."""
    # A key that only some partitions have is shown even with one value: `dirichlet, alpha 0.5`.
    shared = set.intersection(*map(set, settings.values())) if settings else set()
    varying = set(varying_keys(settings.values()))
    labels = {}
    for name, params in sorted(settings.items(), key=lambda item: _sort_key(item[1])):
        head = params["partition"]
        lead = format_params(params, [head]) or head
        keys = (varying | params.keys() - shared) - {head, "partition", "seed", "file_sha256"}
        rest = format_params(params, sorted(keys))
        labels[name] = ", ".join(filter(None, [lead, rest]))
    return labels if len(set(labels.values())) == len(labels) else {name: name for name in labels}


def _sort_key(params: Mapping[str, Any]) -> list[tuple[str, bool, Any]]:
    lead = [key for key in ("algorithm", "partition") if key in params]
    return [
        (key, True, v) if isinstance(v := params[key], int | float) else (key, False, str(v))
        for key in (*lead, *sorted(params.keys() - {*lead, "seed"}))
    ]


def _group_by(runs: Iterable[Run], key: Callable[[Run], _Key]) -> dict[_Key, list[Run]]:
    groups: dict[_Key, list[Run]] = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return groups
