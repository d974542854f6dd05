"""Which runs share a table: those of one dataset whose experiments name the same `table`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from fedpipe.report.reported import at_reported_round
from fedpipe.report.runs import Run
from fedpipe.report.settings import report_settings


@dataclass(frozen=True)
class RunGroup:
    dataset: str
    name: str  # "" for the experiments without `table`
    runs: list[Run]  # each at its reported round
    settings: Mapping[str, Any]  # the keys of `report`, for this table
    missing: list[str]  # the paths of its runs that a failed build did not finish


def group_runs(by_dataset: Mapping[str, list[Run]], params: Mapping[str, Any]) -> list[RunGroup]:
    """Return each dataset's groups in the order of the config. A run may be in several.

    `params` are the manifest's.
    """
    groups = []
    for dataset, runs in by_dataset.items():
        by_path = {run.entry["path"]: run for run in runs}
        missing = [path for path in params.get("missing", ()) if path.startswith(f"{dataset}/")]
        for name, labels in params["labels_by_table"]:
            members = [replace(by_path[p], label=labels[p]) for p in by_path if p in labels]
            if members:
                settings = report_settings(params, name)
                members = at_reported_round(members, settings)
                own = [path for path in missing if path in labels]
                groups.append(RunGroup(dataset, name, members, settings, own))
    return groups


def each_run_once(groups: Iterable[RunGroup]) -> list[Run]:
    """Return every run as the first group that has it reports it."""
    first: dict[str, Run] = {}
    for run in (run for group in groups for run in group.runs):
        first.setdefault(run.entry["path"], run)
    return list(first.values())
