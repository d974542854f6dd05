"""Refusing, while planning, what would otherwise fail once some runs or all have trained."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedpipe.errors import error_context
from fedpipe.pipeline.checked_config import DatasetConfig, Experiment
from fedpipe.pipeline.config.part_arguments import require_defined
from fedpipe.report.metrics import BY_NAME, COSTS, METRICS, check_target
from fedpipe.report.settings import report_settings
from fedpipe.sources.formats import FORMATS
from fedpipe.training.methods.topology import TOPOLOGIES, edge_file
from fedpipe.training.settings.requirements import check_clients, check_statistics
from fedpipe.training.settings.slots import users_code


def check_runs(experiment: Experiment, datasets: Sequence[DatasetConfig]) -> None:
    """Refuse the runs that the experiment's splits or datasets rule out, as far as it tells."""
    sizes = dict.fromkeys(split.get("clients") for split in experiment.splits)
    names = {pair for run in experiment.runs for pair in users_code(run).items()}
    with error_context("train"):
        for key, name in sorted(names):
            if not name.startswith("torch."):  # looking there could import torch
                with error_context(f"`{key}`"):
                    require_defined(name)
        for run in experiment.runs:
            if run.get("topology", "ring") not in TOPOLOGIES:
                edge_file(run["topology"])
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
        listed = [BY_NAME[name] for name in settings["metrics"] or ()]
        scores = [metric for metric in listed if metric not in COSTS]
        for dataset in datasets if settings["target"] is not None else ():
            # A config's datasets may have different tasks, and each takes the first that fits.
            if of_task := METRICS.get(_task(dataset), ()):
                names = tuple(metric.name.removeprefix("test_") for metric in of_task)
                fitting = (one for one in scores if any(n in one.name for n in (*names, "loss")))
                check_target(next(fitting, of_task[0]), settings["target"])


def _task(dataset: DatasetConfig) -> str:
    return dataset.options.get("task") or FORMATS[dataset.format].task


def _check_privacy(run: Mapping[str, Any], dataset: DatasetConfig) -> None:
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
