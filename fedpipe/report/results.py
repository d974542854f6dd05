"""`fedpipe.results`: a build's runs as plain rows."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.report.reported import line_at_target, target_metric
from fedpipe.report.run_groups import each_run_once, group_runs, tuning_marks
from fedpipe.report.run_states import as_in_folders
from fedpipe.report.runs import Run
from fedpipe.store.manifest import read_manifest
from fedpipe.store.run import STALE
from fedpipe.store.split import UNSTORED_DEFAULTS

Row = dict[str, Any]


def results(path: str | Path = "results", *, each_round: bool = False) -> list[Row]:
    """Return a row for each run that the last build into the folder `path` reported on.

        table = pandas.DataFrame(fedpipe.results("results"))
        table.groupby(["algorithm", "heterogeneity"]).test_accuracy.mean()

    A row has the settings of the run and its split, the metrics of the round that the report shows,
    `status`, `chosen`, `at_edge`, `rounds_to_target`, `tables` and `folder`. Only a run that is
    `complete` has metrics. With `each_round`, there is a row for each round of each run.
    """
    path = Path(path).expanduser().absolute()
    manifest_path = path if path.is_file() else path / "manifest.json"
    if not manifest_path.is_file():
        raise FedpipeError(f"{path} has no manifest.json. Give the folder that a build wrote.")
    manifest, folder = read_manifest(manifest_path), manifest_path.parent
    groups = group_runs(as_in_folders(folder, manifest), manifest)
    tables: dict[str, list[str]] = defaultdict(list)
    to_target: dict[str, int | None] = {}  # by the first of a run's tables that has a target
    for group in groups:
        metric = target_metric(group.runs, group.listed)
        target = group.settings["target"]
        for run in group.runs:
            tables[run.entry["path"]] += [group.name] if group.name else []
            if target is not None:
                reached = line_at_target(run, metric, target)
                to_target.setdefault(run.entry["path"], reached["round"] if reached else None)
    rows, marks = [], tuning_marks(groups)
    for run in each_run_once(groups):
        own, name = _settings(run), run.entry["path"]
        outcome = {
            "status": run.status,
            **marks(run),
            "rounds_to_target": to_target.get(name),
            "tables": tuple(tables[name]),
            "folder": str(folder / name),
        }
        lines = run.lines if each_round and run.status != STALE else [run.reported]
        rows += [{**own, **line, **outcome} for line in lines]
    return rows


def _settings(run: Run) -> Row:
    """Return the settings with each argument under a key of its own, as `algorithm_args.alpha`."""
    split = {**UNSTORED_DEFAULTS, "val_by": run.split.get("val_by"), **run.split["params"]}
    flat: Row = {"dataset": run.entry["dataset"], "seed": run.seed}
    for key, value in {**split, **run.settings, "label": run.label}.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{name}": _hashable(item) for name, item in value.items()}
        elif not key.endswith("_args"):
            flat[key] = _hashable(value)
    return flat | {"hellinger": run.split["skew"].get("hellinger")}


def _hashable(value: Any) -> Any:
    """Return lists as tuples, by which pandas can group."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else value
