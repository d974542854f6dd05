"""Refusing, while planning, what would otherwise fail once some runs or all have trained."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedpipe.errors import error_context, unknown_name
from fedpipe.options import normalize_name
from fedpipe.pipeline.checked_config import DatasetConfig, Experiment
from fedpipe.pipeline.part_arguments import require_defined
from fedpipe.report.metrics import BY_NAME, COSTS, METRICS, check_target
from fedpipe.report.names import algorithm_name
from fedpipe.report.settings import report_settings
from fedpipe.sources.formats import FORMATS
from fedpipe.training.methods.topology import TOPOLOGIES, edge_file
from fedpipe.training.settings.requirements import (
    check_clients,
    check_record_privacy,
    check_server_rows,
    check_statistics,
)
from fedpipe.training.settings.slots import users_code


def check_runs(experiment: Experiment, datasets: Sequence[DatasetConfig]) -> None:
    """Refuse the runs that the experiment's splits or datasets rule out, as far as it tells."""
    sizes = dict.fromkeys(split.get("clients") for split in experiment.splits)
    server_rows = min((split.get("server_rows") or 0 for split in experiment.splits), default=1)
    names = {pair for run in experiment.runs for pair in users_code(run).items()}
    with error_context("train"):
        for key, name in sorted(names):
            if not name.startswith("torch."):  # looking there could import torch
                with error_context(f"`{key}`"):
                    require_defined(name)
        for run in experiment.runs:
            if run.get("topology", "ring") not in TOPOLOGIES:
                edge_file(run["topology"])
            check_server_rows(run, server_rows)
            for clients in sizes:
                check_clients(run, clients)
            for dataset in datasets if run.get("dp_clip") else ():
                with error_context(f"on {dataset.name}"):
                    _check_privacy(run, dataset)


def check_targets(
    experiment: Experiment, datasets: Sequence[DatasetConfig], report: Mapping[str, Any]
) -> None:
    # The metrics of a user's task are not known before it runs.
    for table in experiment.tables if any(not run["task"] for run in experiment.runs) else ():
        settings = report_settings(report, table)
        scores = [BY_NAME.get(name) for name in settings["metrics"] or ()]
        if not all(scores):  # the user's method logs one, on a scale of its own
            continue
        for dataset in datasets if settings["target"] is not None else ():
            # A config's datasets may have different tasks, and each takes the first that fits.
            if of_task := METRICS.get(_task(dataset), ()):
                names = tuple(metric.name.removeprefix("test_") for metric in of_task)
                fitting = (one for one in scores if one and one not in COSTS)
                fitting = (one for one in fitting if any(n in one.name for n in (*names, "loss")))
                check_target(next(fitting, of_task[0]), settings["target"])


def check_report_names(report: Mapping[str, Any], experiments: Sequence[Experiment]) -> None:
    """Refuse a metric that no run can record, and a baseline that no run can be."""
    for table in ["", *(report.get("tables") or ())]:
        keys = report["tables"][table] if table else report
        runs = [run for one in experiments if table in ("", *one.tables) for run in one.runs]
        for key in ("metrics", "minimize"):
            unknown = [name for name in keys.get(key) or () if name not in BY_NAME]
            if unknown and not any(users_code(run).keys() - {"model", "loss"} for run in runs):
                with error_context(f"`report`: `{key}`"):
                    raise unknown_name("metric", unknown[0], BY_NAME)
        if runs and (baseline := keys.get("baseline")):
            heads = {run["label"] or algorithm_name(run): None for run in runs}
            known = set(map(normalize_name, [*heads, *(run["algorithm"] for run in runs)]))
            if not known & {normalize_name(one) for one in (baseline, baseline.split(",")[0])}:
                with error_context("`report`: `baseline`"):
                    raise unknown_name("row", baseline, heads)


def _task(dataset: DatasetConfig) -> str:
    return dataset.options.get("task") or FORMATS[dataset.format].task


def _check_privacy(run: Mapping[str, Any], dataset: DatasetConfig) -> None:
    check_record_privacy(run, _task(dataset))
    options, model = dataset.options, run["model"]
    has_features = dataset.route == "encoder" or bool(options.get("features"))
    has_vectors = dataset.vectors is not None and _task(dataset) in METRICS
    check_statistics(
        run,
        inputs=(has_features and model in (None, "linear", "mlp"))
        or (has_vectors and model in (None, "bow")),
        targets=_task(dataset) == "regression" and not run["task"],
        vocabulary=dataset.route == "words" and not (dataset.vectors or options["vocab_file"]),
        categories=bool(options.get("categorical")),
    )
