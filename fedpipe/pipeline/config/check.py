"""Checking a whole config, before anything is planned or built."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from fedpipe.errors import FedpipeError, error_context, unknown_name
from fedpipe.options import Keys, Option, Options, canonical_keys
from fedpipe.pipeline.checked_config import Config, Experiment
from fedpipe.pipeline.config.datasets import COMMON_OPTIONS, TEXT_OPTIONS, DatasetConfigs
from fedpipe.pipeline.config.experiments import (
    PLACES,
    SPLIT_OPTIONS,
    check_size,
    read_experiment,
)
from fedpipe.pipeline.config.file import read_config_file
from fedpipe.pipeline.config.run_checks import check_report_names, check_runs, check_targets
from fedpipe.report.conditions import comparable
from fedpipe.report.settings import OPTIONS as REPORT_OPTIONS
from fedpipe.sources.formats import FORMATS
from fedpipe.store.tensorboard import require_tensorboard
from fedpipe.training.settings import flags as training

PATH_OPTIONS: Options = {
    "results": Option(Annotated[str, "a folder"], "Where artifacts are written.", "results"),
    "downloads": Option(
        Annotated[str, "a folder"], "Where source files are kept; shareable.", "downloads"
    ),
    "mirrors": Option(list[str], "Folders or base URLs, tried before the catalog's own."),
    "offline": Option(bool, "Use mirrors and local files only, never the catalog's URLs.", False),
}
_SECTIONS: Options = {
    "datasets": Option(dict, "Overrides of catalog entries, and your own data, by name."),
    "experiments": Option(list[dict], "What to build. A list of values is swept."),
    "report": Option(
        Annotated[dict, Keys("Report", REPORT_OPTIONS)], "How the report's tables are made."
    ),
}
OPTIONS: Options = {**PATH_OPTIONS, **_SECTIONS}
# The keys whose values end up in artifacts.
STORED_OPTIONS = [COMMON_OPTIONS, TEXT_OPTIONS, SPLIT_OPTIONS, training.OPTIONS]
STORED_OPTIONS += [reader.options for reader in FORMATS.values()]


def check_config(mapping: Mapping[Any, Any]) -> Config:
    """Return the checked config, or raise a FedpipeError that names the key at fault."""
    given = canonical_keys(OPTIONS, mapping, PLACES)
    paths = {key: option.parse(key, given.get(key)) for key, option in PATH_OPTIONS.items()}
    if {"{", "}"} & set(paths["results"]):
        raise FedpipeError("`results` cannot hold braces: Snakemake reads them as a wildcard.")
    if not isinstance(entries := given.get("datasets") or {}, Mapping):
        raise FedpipeError(
            "`datasets` must map names to definitions. To choose what is built, name a `dataset` "
            "under `experiments`."
        )
    datasets = DatasetConfigs(entries)

    listed = given.get("experiments") or []
    experiments: list[Experiment] = []
    jobs = 0
    for number, entry in enumerate(listed if isinstance(listed, list) else [listed], 1):
        with error_context(f"experiment {number}"):
            experiments.append(read_experiment(entry))
            used = [datasets[name] for name in experiments[-1].datasets]
            check_size(jobs := jobs + experiments[-1].jobs)
            check_runs(experiments[-1], used)
    report = OPTIONS["report"].parse("report", given.get("report")) or {}
    _check_tuned_arguments(report.get("tune") or [], experiments)
    for experiment in experiments:
        check_targets(experiment, [datasets[name] for name in experiment.datasets], report)
    check_report_names(report, experiments)
    for name, keys in (report.get("tables") or {}).items():
        if not (of_table := [one for one in experiments if name in one.tables]):
            names = {table: None for one in experiments for table in one.tables if table}
            with error_context("`report`: `tables`"):
                raise unknown_name("table", name, names or ["(none)"])
        _check_tuned_arguments(keys.get("tune") or [], of_table)
    if report.get("tensorboard") or any(r["tensorboard"] for e in experiments for r in e.runs):
        require_tensorboard()
    return Config(
        Path(paths["results"]).expanduser(),
        Path(paths["downloads"]).expanduser(),
        paths["mirrors"] or [],
        paths["offline"],
        datasets,
        experiments,
        {key: value for key, value in report.items() if value != REPORT_OPTIONS[key].default},
    )


def _check_tuned_arguments(tune: list[str], experiments: list[Experiment]) -> None:
    """Refuse an argument in `tune` that no run has, as a misspelt one would quietly get rows."""
    if not (wanted := [key for key in tune if "." in key]):
        return
    runs = (run for experiment in experiments for run in experiment.runs)
    known = {key for run in runs for key in comparable(run, tune) if "." in key}
    for key in (key for key in wanted if key not in known):
        with error_context("`report`: `tune`"):
            raise unknown_name("argument", key, sorted(known) or ["(none)"])


def with_demo(mapping: Mapping[Any, Any], demo_file: Path) -> Mapping[Any, Any]:
    """Return `mapping`, with the demo's datasets and experiments if it has no experiments."""
    given = canonical_keys(OPTIONS, mapping, PLACES)
    if given.get("experiments"):
        return given
    demo = read_config_file(demo_file)
    merged = demo | {key: value for key, value in given.items() if value or key in PATH_OPTIONS}
    if isinstance(given.get("datasets"), Mapping):
        merged["datasets"] = {**(demo.get("datasets") or {}), **given["datasets"]}
    return merged
