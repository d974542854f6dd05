"""A dataset's results as a table of algorithm × split, tuned on validation data alone."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from fedpipe.report.cell import Cell, cell_of
from fedpipe.report.conditions import (
    TUNED_FLAGS,
    Params,
    comparable,
    format_params,
    goes_without_saying,
    is_tuned,
    part_of,
    varying_by_part,
    varying_keys,
)
from fedpipe.report.metrics import EPSILON, Metric
from fedpipe.report.reported import ROUNDS, main_metric, tuning_metric
from fedpipe.report.runs import Run
from fedpipe.training.settings.combinations import is_private

_Key = TypeVar("_Key", bound=Hashable)


@dataclass(frozen=True)
class Table:
    dataset: str
    metric: Metric
    rows: list[str]
    columns: list[str]
    cells: Mapping[tuple[str, str], Cell]
    notes: list[str]  # on this table alone
    warnings: Sequence[str] = ()  # on its runs and their data, so on every table of them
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
        lines = (run.reported for run in self.runs)
        return any(line.get("total_bytes_up") != line.get("total_bytes_down") for line in lines)

    @property
    def runs(self) -> list[Run]:
        return [run for cell in self.cells.values() for run in cell.runs]

    @property
    def caption(self) -> str:
        when = "over all rounds" if self.metric is EPSILON else self.when
        return (
            f"{_joined(self.dataset, self.name)}: {self.metric.title} {when}, as mean ± "
            f"standard deviation over seeds (number of seeds).{self._privacy}"
        )

    @property
    def _privacy(self) -> str:
        private = [c for c in self.cells.values() if is_private(c.runs[0].record["settings"])]
        if not private:
            return ""
        deltas = {run.record["settings"].get("dp_delta") for c in private for run in c.runs}
        at = " or ".join(f"{delta:.3g}" for delta in sorted(filter(None, deltas)))
        counts = sorted({cell.candidates for cell in private})
        text = f" ε is that of one run{f', at δ = {at}' * bool(at)}"
        if counts == [1]:
            return f"{text}."
        most = f"up to {counts[-1]}" if len(counts) > 1 else counts[0]
        return f"{text}, and does not cover the tuning over {most} candidates."

    @property
    def footnotes(self) -> list[str]:
        is_servers = self.metric.name.startswith(("test_", "val_", "client_"))
        shown = (cell.runs[0] for cell in self.cells.values() if cell.values)
        is_partial = is_servers and any(run.has_personal_parameters for run in shown)
        return [*self.warnings, *[_SERVERS_NOTE] * is_partial, *self._objectives, *self.notes]

    @property
    def _objectives(self) -> list[str]:
        """Privacy, asynchrony and robust rules cannot weight by rows, as their baseline may."""
        equal = {row: 0 for (row, _), c in self.cells.items() if c.runs[0].counts_clients_equally}
        if not 0 < len(equal) < len(self.rows):
            return []
        named = "; ".join(equal) if len(equal) <= 3 else f"{len(equal)} of the rows"
        return [_OBJECTIVES_NOTE.format(named)]

    def text(self) -> list[list[str]]:
        """Return the header and then the rows, each as a list of strings."""
        body = [[r, *(str(self.cells.get((r, c), "–")) for c in self.columns)] for r in self.rows]
        return [["algorithm", *self.columns], *body]


def tabulate(
    dataset: str,
    runs: Sequence[Run],
    tune: Collection[str] = TUNED_FLAGS,
    metrics: Sequence[str] = (),
    missing: Iterable[str] = (),
) -> Table:
    """Return the table of `runs`, with the keys in `tune` chosen for each cell on validation.

    `missing` has the paths of the runs that the build did not finish.
    """
    metric = main_metric(runs, metrics)
    params = {id(run): comparable(run.params, tune) for run in runs}
    runs = sorted(runs, key=lambda run: (_sort_key(params[id(run)]), run.seed))
    column_of = split_labels({run.setting: run.split["params"] for run in runs})
    row_of = _row_names(runs, params, tune)

    cells: dict[tuple[str, str], Cell] = {}
    notes, tuned_on = [], dict[str, None]()
    tuned = [key for key in varying_keys(params.values()) if is_tuned(key, tune)]
    for row, in_row in _group_by(runs, lambda run: row_of[id(run)]).items():
        columns = {
            column: list(_group_by(group, lambda run: run.name).values())
            for column, group in _group_by(in_row, lambda run: column_of[run.setting]).items()
        }
        swept = [key for key in varying_keys(params[id(run)] for run in in_row) if key in tuned]
        # Also those that only set this row apart from others, as its name does not.
        keys = [k for k in tuned if k in swept or params[id(in_row[0])].get(k)]
        for column, candidates in columns.items():
            by = tuning_metric([run for one in candidates for run in one], metric, metrics)
            if best := candidates[0] if len(candidates) == 1 else _best(candidates, by):
                tuned_on |= {by.bare_title: None} if len(candidates) > 1 else {}
                chosen = format_params(params[id(best[0])], keys, name_unset=True)
                cells[row, column] = cell_of(best, metric, chosen, len(candidates))
                continue
            if any(run.reported for candidate in candidates for run in candidate):
                notes.append(_UNTUNED_NOTE)
            for candidate in candidates:
                name = _joined(row, format_params(params[id(candidate[0])], swept))
                cells[name, column] = cell_of(candidate, metric)

    absent = Counter(path.rpartition("/")[0] for path in missing)
    for place, cell in cells.items():
        cell = replace(cell, missing=absent[cell.runs[0].entry["path"].rpartition("/")[0]])
        # Unless it was asked for, the score of a model that is partly untrained is no result.
        is_partial = cell.runs[0].has_personal_parameters and not metric.name.startswith(
            "personal_"
        )
        cells[place] = (
            replace(cell, values=[]) if is_partial and metric.name not in metrics else cell
        )
    rows, headers = list(dict.fromkeys(row for row, _ in cells)), list(column_of.values())
    choices = _choices(cells, rows, headers)
    if any(cell.candidates > 1 for cell in cells.values()):
        notes.append(_TUNED_NOTE.format(" or ".join(tuned_on), "; ".join(choices)))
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
_SERVERS_NOTE = (
    "This is the score of the server's model, in which a personalised run's personal parameters "
    "are untrained."
)
_OBJECTIVES_NOTE = (
    "Clients count equally in {}, and by their sizes in the others. For a baseline with that "
    "objective, set weighting to uniform."
)
_UNTUNED_NOTE = (
    "Where no run has a validation score, each swept value has its own row: nothing is chosen "
    "on test data. Set val_ratio to have the best one chosen. Personalised runs need validation "
    "rows of their own clients."
)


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
            shown = [key for key in shown if not goes_without_saying(key, own.get(key))]
            name = _joined(label or own["algorithm"], format_params(own, shown))
            names[id(run)] = f"{name} ({own['algorithm']})" if name in taken else name
    return names


def _joined(*words: str) -> str:
    return ", ".join(filter(None, words))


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
