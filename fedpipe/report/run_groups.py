"""Which runs share a table: those of one dataset whose experiments name the same `table`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from fedpipe.errors import error_context
from fedpipe.report.metrics import Metric
from fedpipe.report.reported import ROUNDS, at_reported_round, check_own_metrics, listed_metrics
from fedpipe.report.runs import Run
from fedpipe.report.settings import report_settings
from fedpipe.report.table import Table, tabulate


@dataclass(frozen=True)
class RunGroup:
    dataset: str
    name: str  # "" for the experiments without `table`
    runs: list[Run]  # each at its reported round
    settings: Mapping[str, Any]  # the keys of `report`, for this table
    missing: list[str]  # the paths of its runs that a failed build did not finish

    @cached_property
    def listed(self) -> list[Metric]:
        """Those of `report.metrics` that the runs have."""
        return listed_metrics(self.runs, self.settings["metrics"], self.settings["minimize"])

    @cached_property
    def table(self) -> Table:
        """The main table."""
        table = tabulate(self.dataset, self.runs, self.settings["tune"], self.listed, self.missing)
        return replace(table, when=ROUNDS[self.settings["round"]], name=self.name)


def group_runs(by_dataset: Mapping[str, list[Run]], manifest: Mapping[str, Any]) -> list[RunGroup]:
    """Return each dataset's groups, and their runs, in the order of the config.

    A run may be in several.
    """
    groups, params = [], manifest["params"]
    entries = {entry["path"]: entry for entry in manifest["artifacts"]}
    for dataset, runs in by_dataset.items():
        planned = {run.entry["path"]: run for run in runs}
        for path, entry in entries.items():
            if entry["stage"] == "choice" and entry["dataset"] == dataset:
                search = entries.get(entry.get("search"), {})
                planned[path] = replace(planned[entry["run"]], choice=entry, search=search)
        missing = {path for path in params.get("missing", ()) if path.startswith(f"{dataset}/")}
        for name, labels in params["labels_by_table"]:
            # By label too, as a choice may fall on another row's run.
            members: dict[tuple[str, str | None], Run] = {}
            for run in (replace(planned[p], label=label) for p, label in labels if p in planned):
                if (key := (run.entry["path"], run.label)) not in members or run.search:
                    members[key] = run
            if members:
                settings = report_settings(params, name)
                shown = at_reported_round(list(members.values()), settings)
                own = [path for path, _ in labels if path in missing]
                groups.append(RunGroup(dataset, name, shown, settings, own))
    if not params.get("missing"):  # those runs may yet record any name
        _check_names(groups, params)
    return groups


def _check_names(groups: list[RunGroup], params: Mapping[str, Any]) -> None:
    """A name of the whole report need only be in one table."""
    for table, keys in {"": params, **(params.get("tables") or {})}.items():
        runs = [run for group in groups if table in ("", group.name) for run in group.runs]
        with error_context(f"`report`: `tables`: {table}" if table else "`report`"):
            check_own_metrics(runs, keys)


def tuning_marks(groups: Iterable[RunGroup]) -> Callable[[Run], dict[str, Any]]:
    """Return what tells of a run whether a cell shows it, and which keys are then at an edge."""
    edges: dict[str, tuple[str, ...]] = {}
    for cell in (cell for group in groups for cell in group.table.cells.values()):
        for run in cell.runs:
            edges.setdefault(run.entry["path"], tuple(cell.at_edge))

    def marks(run: Run) -> dict[str, Any]:
        return {"chosen": run.entry["path"] in edges, "at_edge": edges.get(run.entry["path"], ())}

    return marks


def each_run_once(groups: Iterable[RunGroup]) -> list[Run]:
    """Return every run as the first group that has it reports it."""
    first: dict[str, Run] = {}
    for run in (run for group in groups for run in group.runs):
        first.setdefault(run.entry["path"], run)
    return list(first.values())
