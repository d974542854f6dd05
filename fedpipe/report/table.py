"""A dataset's results as a table of algorithm × split, tuned on validation data alone."""

import json
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from fedpipe.options import Number
from fedpipe.report.runs import Run
from fedpipe.training.settings import ALGORITHM_OPTIONS

# Where these flags are swept, the table shows the best values. Any other swept flag is a condition
# under study, and each of its values gets a row.
TUNED_FLAGS = (
    "batch_size",
    "clip",
    "decay",
    "lr",
    "milestones",
    "momentum",
    "server_lr",
    "server_momentum",
    "weight_decay",
    *(key for key, option in ALGORITHM_OPTIONS.items() if isinstance(option.kind, Number)),
)

_Key = TypeVar("_Key", bound=Hashable)


@dataclass(frozen=True)
class Metric:
    """A metric that a table can show, such as accuracy."""

    key: str
    title: str
    scale: float
    sign: int  # 1 if higher is better, −1 if lower is better

    def value_in(self, line: Mapping[str, Any], part: str = "test") -> float | None:
        """Return the scaled metric of `part` in one line of metrics.jsonl, or None."""
        value = line.get(f"{part}_{self.key}")
        return None if value is None else value * self.scale


ACCURACY = Metric("accuracy", "test accuracy (%)", 100, 1)
PERPLEXITY = Metric("perplexity", "test perplexity", 1, -1)


@dataclass(frozen=True)
class Cell:
    """The result of one algorithm on one split setting, over seeds."""

    runs: Sequence[Run]  # one for each seed
    values: Sequence[float]  # the final test metric of each run that did not diverge
    chosen: str  # the tuned flags' values, where there was a choice
    candidates: int  # how many combinations of the tuned flags there were to choose from

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def std(self) -> float:
        return statistics.stdev(self.values) if len(self.values) > 1 else 0.0

    @property
    def hellinger(self) -> float:
        return statistics.fmean(run.split["skew"]["hellinger"] for run in self.runs)

    def __str__(self) -> str:
        diverged = len(self.runs) - len(self.values)
        if not self.values:
            return f"diverged ({diverged})"
        spread = f" ± {self.std:.2f}" if len(self.values) > 1 else ""
        more = f"; {diverged} diverged" if diverged else ""
        return f"{self.mean:.2f}{spread} ({len(self.values)}{more})"


@dataclass(frozen=True)
class Table:
    dataset: str
    metric: Metric
    rows: list[str]
    columns: list[str]
    cells: Mapping[tuple[str, str], Cell]
    notes: list[str]

    @property
    def caption(self) -> str:
        return (
            f"{self.dataset}: {self.metric.title} after the last round, as mean ± standard "
            "deviation over seeds (number of seeds)."
        )

    def text(self) -> list[list[str]]:
        """Return the header and then the rows, each as a list of strings."""
        body = [[r, *(str(self.cells.get((r, c), "–")) for c in self.columns)] for r in self.rows]
        return [["algorithm", *self.columns], *body]


def tabulate(dataset: str, runs: Sequence[Run]) -> Table:
    """Return the table of `runs`, with the tuned flags of each cell chosen on validation data."""
    metric = PERPLEXITY if any(PERPLEXITY.value_in(run.final) for run in runs) else ACCURACY
    runs = sorted(runs, key=lambda run: (_sort_key(run.entry["params"]), run.seed))
    varying = _varying_keys(run.entry["params"] for run in runs)
    conditions = [key for key in varying if key not in (*TUNED_FLAGS, "algorithm")]
    tuned = [key for key in varying if key in TUNED_FLAGS]
    column_of = split_labels({run.setting: run.split["params"] for run in runs})

    def row_of(run: Run, keys: Sequence[str]) -> str:
        params = run.entry["params"]
        return ", ".join(filter(None, [params["algorithm"], format_params(params, keys)]))

    cells: dict[tuple[str, str], Cell] = {}
    notes = []
    for row, in_row in _group_by(runs, lambda run: row_of(run, conditions)).items():
        columns = {
            column: list(_group_by(group, lambda run: run.name).values())
            for column, group in _group_by(in_row, lambda run: column_of[run.setting]).items()
        }
        keys = [key for key in _varying_keys(run.entry["params"] for run in in_row) if key in tuned]
        for column, candidates in columns.items():
            if best := candidates[0] if len(candidates) == 1 else _best(candidates, metric):
                cells[row, column] = _cell(best, metric, keys, len(candidates))
                continue
            if any(run.final for candidate in candidates for run in candidate):
                notes.append(_UNTUNED_NOTE)
            for candidate in candidates:
                label = row_of(candidate[0], [*conditions, *keys])
                cells[label, column] = _cell(candidate, metric, [], 1)

    choices = [f"{r} on {c}: {cell.chosen}" for (r, c), cell in cells.items() if cell.chosen]
    if any(cell.candidates > 1 for cell in cells.values()):
        notes.append(_TUNED_NOTE.format(metric.key, "; ".join(choices)))
    elif choices:
        notes.append(f"Set for each cell: {'; '.join(choices)}.")
    rows = list(dict.fromkeys(row for row, _ in cells))
    return Table(dataset, metric, rows, list(column_of.values()), cells, list(dict.fromkeys(notes)))


_TUNED_NOTE = "Swept flags were chosen by mean validation {}, never on test data. {}."
_UNTUNED_NOTE = (
    "Where no run has a validation score, each swept value has its own row: nothing is chosen "
    "on test data. Set val_ratio to have the best one chosen."
)


def _cell(runs: Sequence[Run], metric: Metric, keys: Sequence[str], candidates: int) -> Cell:
    values = [value for run in runs if (value := metric.value_in(run.final)) is not None]
    return Cell(runs, values, format_params(runs[0].entry["params"], keys), candidates)


def _best(candidates: Sequence[Sequence[Run]], metric: Metric) -> Sequence[Run] | None:
    """Return the candidate that diverges least often and, after that, validates best.

    A candidate is the runs of one combination of flags. Returns None without validation scores.
    """
    # Only the seeds that all candidates have count, since each seed has its own validation rows.
    common = set.intersection(*({run.seed for run in runs} for runs in candidates))

    def score(runs: Sequence[Run]) -> tuple[float, float]:
        values = [
            metric.value_in(run.final, "val") for run in runs if run.seed in common or not common
        ]
        scored = [metric.sign * value for value in values if value is not None]
        return len(scored) / len(values), statistics.fmean(scored) if scored else 0

    best = max(candidates, key=score)
    return best if score(best)[0] else None


def split_labels(settings: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Return a label for each split setting, made of the keys that differ, in natural order."""
    # A key that only some partitions have is shown even with one value: `dirichlet, alpha 0.5`.
    shared = set.intersection(*map(set, settings.values())) if settings else set()
    varying = set(_varying_keys(settings.values()))
    labels = {}
    for name, params in sorted(settings.items(), key=lambda item: _sort_key(item[1])):
        head = params["partition"]
        lead = format_params(params, [head]) or head
        keys = (varying | params.keys() - shared) - {head, "partition", "seed", "file_sha256"}
        rest = format_params(params, sorted(keys))
        labels[name] = ", ".join(filter(None, [lead, rest]))
    return labels if len(set(labels.values())) == len(labels) else {name: name for name in labels}


def format_params(params: Mapping[str, Any], keys: Iterable[str]) -> str:
    """Return the `keys` of `params` as text, such as `lr 0.1, clip 2`."""
    words = []
    for key in keys:
        value = params.get(key)
        if isinstance(value, bool | None):
            words += [key] if value else []
        else:
            words.append(f"{key} {value:.10g}" if isinstance(value, float) else f"{key} {value}")
    return ", ".join(words)


def _varying_keys(all_params: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return the keys that have several values. A key that is absent does not count as a value."""
    values: dict[str, set[str]] = defaultdict(set)
    for params in all_params:
        for key, value in params.items():
            values[key].add(json.dumps(value, sort_keys=True))
    named = (key for key in values if not key.endswith("_sha256"))  # a hash varies with its file
    return sorted(key for key in named if len(values[key]) > 1)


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
