"""A dataset's results as a table of algorithm × split, tuned on validation data alone."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from fedpipe.report.cell import Cell, values_of
from fedpipe.report.conditions import (
    TUNED_FLAGS,
    Params,
    comparable,
    format_params,
    is_tuned,
    varying_keys,
)
from fedpipe.report.metrics import EPSILON, Metric
from fedpipe.report.names import column_names, row_names
from fedpipe.report.reported import ROUNDS, main_metric, tuning_metric
from fedpipe.report.runs import Run
from fedpipe.report.tuning import best_candidate, candidates_of, keys_at_edge, trials_of
from fedpipe.training.settings.combinations import is_private, privacy_level

Place = tuple[str, str]  # a row and a column
EDGE = "†"


@dataclass(frozen=True)
class Table:
    dataset: str
    metric: Metric
    rows: list[str]
    columns: list[str]
    cells: Mapping[Place, Cell]
    notes: list[str]  # on this table alone
    warnings: Sequence[str] = ()  # on its runs and their data, so on every table of them
    when: str = ROUNDS["last"]
    name: str = ""  # the experiments' `table`
    reference: str = ""  # what a paper cites it by
    all_rows: Sequence[str] = ()  # of all the dataset's tables, so that a row keeps its colour
    splits: str = ""  # what all columns have in common
    words: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of each row's name
    statistic: str = "as mean ± standard deviation over seeds (number of seeds)"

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
        splits = f" Split: {self.splits}." * bool(self.splits)
        return (
            f"{_joined(self.dataset, self.name)}: {self.metric.title} {when}, {self.statistic}."
            f"{splits}{self._privacy}"
        )

    @property
    def headers(self) -> list[str]:
        return [column or self.metric.title for column in self.columns]

    @cached_property
    def best(self) -> set[Place]:
        """The best cells of each column, as they are printed, unless all are equal."""
        found = set()
        for column in self.columns:
            rivals = {r: c for (r, at), c in self.cells.items() if at == column and c.values}
            rivals = {row: cell for row, cell in rivals.items() if not cell.runs[0].is_reference}
            means = {row: cell.mean for row, cell in rivals.items() if cell.contends}
            top = max(means.values(), key=lambda mean: self.metric.sign * mean, default=None)
            rows = [row for row in means if self.metric.text(means[row]) == self.metric.text(top)]
            found |= {(row, column) for row in rows if len(rows) < len(rivals)}
        return found

    @property
    def _privacy(self) -> str:
        private = [c for c in self.cells.values() if is_private(c.runs[0].record["settings"])]
        if not private:
            return ""
        settings = [run.record["settings"] for cell in private for run in cell.runs]
        deltas = {one.get("dp_delta") for one in settings}
        levels = " or ".join(sorted({f"{privacy_level(one)}-level" for one in settings}))
        at = " or ".join(f"{delta:.3g}" for delta in sorted(filter(None, deltas)))
        counts = sorted({len(cell.trials) for cell in private})
        text = f" ε is the {levels} privacy of one run{f', at δ = {at}' * bool(at)}"
        if counts == [1]:
            return f"{text}."
        most = f"up to {counts[-1]}" if len(counts) > 1 else counts[0]
        return f"{text}, and does not cover the tuning over {most} candidates."

    @property
    def footnotes(self) -> list[str]:
        is_servers = self.metric.name.startswith(("test_", "val_", "client_", "attack_success"))
        shown = (cell.runs[0] for cell in self.cells.values() if cell.values)
        is_partial = is_servers and any(run.has_personal_parameters for run in shown)
        edges = dict.fromkeys(key for cell in self.cells.values() for key in cell.at_edge)
        notes = [*self.notes, *[_EDGE_NOTE.format(" or ".join(edges))] * bool(edges)]
        return [*self.warnings, *[_SERVERS_NOTE] * is_partial, *self._objectives, *notes]

    @property
    def _objectives(self) -> list[str]:
        """Privacy, asynchrony and robust rules cannot weight by rows, as their baseline may."""
        equal = {row: 0 for (row, _), c in self.cells.items() if c.runs[0].counts_clients_equally}
        if not 0 < len(equal) < len(self.rows):
            return []
        named = "; ".join(equal) if len(equal) <= 3 else f"{len(equal)} of the rows"
        return [_OBJECTIVES_NOTE.format(named)]

    def cell_text(self, row: str, column: str) -> str:
        cell = self.cells.get((row, column))
        return f"{cell}{EDGE * bool(cell.at_edge)}" if cell else "–"

    def text(
        self, escaped: Callable[[str], str] = str, bold: Callable[[str], str] = str
    ) -> list[list[str]]:
        """Return the header and then the rows, each as a list of strings."""

        def cell(row: str, column: str) -> str:
            return (bold if (row, column) in self.best else str)(
                escaped(self.cell_text(row, column))
            )

        body = [[escaped(r), *(cell(r, c) for c in self.columns)] for r in self.rows]
        return [["algorithm", *map(escaped, self.headers)], *body]


def tabulate(
    dataset: str,
    runs: Sequence[Run],
    tune: Collection[str] = TUNED_FLAGS,
    listed: Sequence[Metric] = (),
    missing: Iterable[str] = (),
) -> Table:
    """Return the table of `runs`, with the keys in `tune` chosen for each cell on validation.

    Rows and columns are in the order of the runs. `missing` has the paths of the runs that the
    build did not finish.
    """
    metric = main_metric(runs, listed)
    params = [comparable(run.params, tune) for run in runs]
    column_of, splits = column_names({run.setting: run.split["params"] for run in runs})
    # What a run took from another table differs between columns, and is no condition of its row.
    own = [
        (run.label, _without(p, run.choice.get("taken", ())))
        for run, p in zip(runs, params, strict=True)
    ]
    by_row: dict[tuple[str, ...], dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run, name in zip(runs, row_names(own, tune), strict=True):
        by_row[name][column_of[run.setting]].append(run)

    cells: dict[Place, Cell] = {}
    notes, words = [], {}
    differing = [key for key in varying_keys(params) if is_tuned(key, tune)]
    for name, by_column in by_row.items():
        found = {
            c: _tuned_cells(one, metric, listed, tune, differing) for c, one in by_column.items()
        }
        is_untuned = any(
            more and one.diverged < len(one.runs) for c in found.values() for more, one in c
        )
        for column, named in found.items():
            # Otherwise a cell has several candidates only if all diverged, and one stands for them.
            for more, cell in named if is_untuned else [("", named[0][1])]:
                words[row := _joined(*name, more)] = *name, *[more] * bool(more)
                cells[row, column] = cell
                notes += [_UNTUNED_NOTE] * is_untuned

    absent = Counter(path.rpartition("/")[0] for path in missing)
    for place, cell in cells.items():
        cell = replace(cell, missing=absent[cell.runs[0].planned_as])
        # Unless it was asked for, the score of a model that is partly untrained is no result.
        is_partial = cell.runs[0].has_personal_parameters and not metric.name.startswith(
            "personal_"
        )
        cells[place] = replace(cell, values=[]) if is_partial and metric not in listed else cell
    rows, columns = list(words), list(column_of.values())
    notes += _tuning_note(cells, _choices(cells, rows, columns))
    notes = list(dict.fromkeys(notes))
    return Table(dataset, metric, rows, columns, cells, notes, splits=splits, words=words)


def _tuned_cells(
    runs: Sequence[Run],
    metric: Metric,
    listed: Sequence[Metric],
    tune: Collection[str],
    differing: Sequence[str],
) -> list[tuple[str, Cell]]:
    """Return the cell of the best candidate or, if none can be chosen, one for each with its name.

    `differing` are the tuned keys that have several values in the whole table.
    """
    candidates, by = candidates_of(runs), tuning_metric(runs, listed)
    trials = trials_of(candidates, by, tune)
    swept = [key for key in varying_keys(trial.params for trial in trials) if is_tuned(key, tune)]
    if not (best := best_candidate(candidates, by)):
        return [
            (
                format_params(comparable(one[0].params, tune), swept),
                Cell(one, values_of(one, metric), metric, trials=trials[:1]),
            )
            for one in candidates
        ]
    params = comparable(best[0].params, [*tune, *(taken := best[0].choice.get("taken", ()))])
    # Also those that only set this row apart from others, as its name does not.
    keys = sorted({*swept, *taken, *(key for key in differing if params.get(key))})
    chosen, at_edge = format_params(params, keys, True), keys_at_edge(params, trials, swept)
    tuned_on = by if len(trials) > 1 else None
    return [("", Cell(best, values_of(best, metric), metric, chosen, trials, tuned_on, at_edge))]


def _without(params: Params, keys: Collection[str]) -> Params:
    return {key: value for key, value in params.items() if key not in keys} if keys else params


def _tuning_note(cells: Mapping[Place, Cell], choices: Sequence[str]) -> list[str]:
    runs = [run for cell in cells.values() for run in cell.runs]
    metrics = dict.fromkeys(cell.tuned_on.tuned_title for cell in cells.values() if cell.tuned_on)
    sources = dict.fromkeys(run.choice["table"] for run in runs if run.choice.get("taken"))
    ways = [f"taken from the table {' and '.join(sources)}"] * bool(sources)
    if metrics:
        halved = " in a search by successive halving" * any(run.search for run in runs)
        ways.append(f"chosen by mean {' or '.join(metrics)}{halved}, never on test data")
    if not choices:
        return []
    how = f"Hyperparameters were {', or '.join(ways)}." if ways else "Set for each cell:"
    return [f"{how} {'; '.join(choices)}."]


def _choices(cells: Mapping[Place, Cell], rows: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Name each cell's tuned values, but only once where a whole row or table agrees."""
    if len(cells) > 1 and len(values := {cell.chosen for cell in cells.values()}) == 1:
        return [f"Every cell: {value}" for value in values if value]
    named = []
    for row in rows:
        chosen = {c: cells[row, c].chosen for c in columns if (row, c) in cells}
        if len(chosen) == len(columns) and len(values := set(chosen.values())) == 1:
            named += [f"{row}: {value}" for value in values if value]
        elif any(chosen.values()):
            named.append(f"{row}, by column: {' / '.join(chosen.get(c) or '–' for c in columns)}")
    return named


_EDGE_NOTE = f"{EDGE} The chosen {{}} is the smallest or largest that was tried."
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


def _joined(*words: str) -> str:
    return ", ".join(filter(None, words))
