"""Reading the runs that a manifest lists, and summarising them as CSV."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from fedpipe.report.manifest_entries import ManifestEntry, split_of
from fedpipe.report.metrics import LOSS, METRICS, Metric, own_metric
from fedpipe.store.run import RunFolder
from fedpipe.training.methods import AGGREGATORS
from fedpipe.training.methods.algorithms import ALGORITHMS
from fedpipe.training.runtime.upgrade import has_exploded, upgraded
from fedpipe.training.settings.combinations import personal_selectors
from fedpipe.training.tasks import LOSSES, TASKS

_ROBUST = AGGREGATORS.keys() - {"mean"}


@dataclass(frozen=True)
class Run:
    """One training run: its manifest entry, its split's entry, and the files that it wrote."""

    entry: ManifestEntry
    split: ManifestEntry
    record: Mapping[str, Any]  # run.json
    rounds: Sequence[Mapping[str, Any]]  # metrics.jsonl
    label: str | None = None  # in the table that shows the run
    # If the build chose the run's settings: its record of that, and of any search behind it.
    choice: ManifestEntry = field(default_factory=dict)
    search: ManifestEntry = field(default_factory=dict)
    # Indices into `rounds`. They differ for `best_test`, so that no test score chooses a setting.
    reported_line: int = -1
    tuning_line: int = -1

    @property
    def seed(self) -> int:
        return self.split["params"]["seed"]

    @property
    def setting(self) -> str:
        """The folder name of the run's split, such as `dirichlet_alpha-0.5_clients-8`."""
        return self.entry["path"].split("/")[2]

    @property
    def name(self) -> str:
        """The folder name of the run's algorithm and flags."""
        return self.entry["path"].split("/")[3]

    @property
    def planned_as(self) -> str:
        """The folder that stands for all seeds of this run, also those that are missing."""
        return (self.choice or self.entry)["path"].rpartition("/")[0]

    @property
    def is_reference(self) -> bool:
        return bool(self.record.get("reference"))

    @cached_property
    def params(self) -> Mapping[str, Any]:
        """The keys that the config gave the run, with the loss that its task defaulted to."""
        params = upgraded(self.entry["params"], lambda: self.has_equal_sizes)
        return {**params, "loss": self.record["settings"]["loss"]} if "loss" in params else params

    @property
    def settings(self) -> Mapping[str, Any]:
        """Every flag, with what its default resolved to."""
        # A run that is found again under a new default has the config's keys in `params` alone.
        given = {key: self.params.get(key) for key in ("algorithm_args", "weighting")}
        return {**self.record["settings"], **{key: v for key, v in given.items() if v}}

    @property
    def has_equal_sizes(self) -> bool:
        return self.split["skew"].get("size_min") == self.split["skew"].get("size_max")

    @property
    def counts_clients_equally(self) -> bool:
        """Whether the run's objective is noticeably not that of all rows together."""
        get, skew = self.settings.get, self.split["skew"]
        is_plain = get("algorithm_args") == {"corrections": "plain"}
        is_equal = get("weighting") == "uniform" or get("aggregator", "mean") in _ROBUST or is_plain
        return is_equal and skew.get("size_max", 0) > 1.25 * skew.get("size_min", 0)

    @property
    def has_personal_parameters(self) -> bool:
        """Whether some of the server's parameters were never trained."""
        named = personal_selectors(self.params, ALGORITHMS.get(self.params["algorithm"]))
        return bool(named or self.record.get("personal_parameters"))

    @cached_property
    def status(self) -> str:
        """As in run.json, but `diverged` also if the loss exploded and stayed finite."""
        status = self.entry["status"]
        return (
            "diverged"
            if status == "complete" and has_exploded(self.record, self.rounds)
            else status
        )

    @property
    def metrics(self) -> Sequence[Metric]:
        """The metrics of the run's task, the main one first."""
        usual, own = METRICS[self._data_task], self.record.get("task_metrics", {})
        return [own_metric(name, direction, usual) for name, direction in own.items()] or usual

    @property
    def own_metric(self) -> Metric | None:
        """What the run is tuned on, if the user's task or loss has made that another metric."""
        if (first := self.metrics[0]) != METRICS[self._data_task][0]:
            return first
        has_own_loss = self.record["settings"].get("loss") not in LOSSES
        is_personal = self.record.get("personalised")  # the loss is that of the server's model
        return (
            LOSS
            if has_own_loss and TASKS[self._data_task].tunes_on_own_loss and not is_personal
            else None
        )

    @property
    def _data_task(self) -> str:
        return self.record.get("task", "classification")  # which run.json leaves out

    @cached_property
    def lines(self) -> list[dict[str, Any]]:
        """Each round's metrics, with the bytes that were sent up to its end."""
        lines, up, down, is_counted = [], 0, 0, True
        personalised = {"personalised": True} if self.record.get("personalised") else {}
        for line in self.rounds:
            # A run whose first rounds counted no bytes has no totals.
            if is_counted := is_counted and "bytes_up" in line:
                up, down = up + line["bytes_up"], down + line["bytes_down"]
            totals = {"total_bytes": up + down, "total_bytes_up": up, "total_bytes_down": down}
            lines.append({**line, **(totals if is_counted else {}), **personalised})
        return lines

    @property
    def reported(self) -> Mapping[str, Any]:
        """The metrics of the round that is reported, or {} if the run diverged."""
        if self.status != "complete":
            return {}
        line, last = self.lines[self.reported_line], self.lines[-1]
        # Choosing a round looks at all of them, so it has cost the whole run's privacy.
        return line | {"epsilon": last["epsilon"]} if "epsilon" in last else line

    @property
    def for_tuning(self) -> Mapping[str, Any]:
        """The metrics of the round whose validation score counts, or {} if the run diverged."""
        return self.lines[self.tuning_line] if self.reported else {}


def read_runs(results: Path, manifest: Mapping[str, Any]) -> dict[str, list[Run]]:
    """Return the manifest's runs, by dataset."""
    by_path = {entry["path"]: entry for entry in manifest["artifacts"]}
    runs: dict[str, list[Run]] = {}
    for path, entry in by_path.items():
        if entry["stage"] == "run":
            folder, split = RunFolder(results / path), by_path[split_of(entry)]
            run = Run(entry, split, folder.record(), folder.metrics())
            runs.setdefault(entry["dataset"], []).append(run)
    return runs


def summary_csv(runs: Iterable[Run], marks: Callable[[Run], Mapping[str, Any]]) -> str:
    """Return the text of summary.csv, which has a row for each run, with its `marks`."""
    first_columns = ["dataset", "setting", "run", "seed", "status"]
    rows = [_summary_row(run, marks(run)) for run in runs]
    groups = [[key for row in rows for key in row[group]] for group in range(4)]
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list(dict.fromkeys(first_columns + [k for g in groups for k in g]))
    )
    writer.writerow({name: _csv_value(name) for name in writer.fieldnames})
    for row in rows:
        writer.writerow({key: _csv_value(value) for group in row for key, value in group.items()})
    return text.getvalue()


def _summary_row(run: Run, marks: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a run's columns in four groups, so that a key that few runs have joins its group."""
    identity = {"setting": run.setting, "run": run.name, "status": run.status}
    identity |= {"label": run.label} if run.label else {}
    skew = {key: run.split["skew"].get(key) for key in ("hellinger", "jensen_shannon")}
    skew |= {k: v for k, v in run.split["skew"].items() if k in ("label_hellinger", "rotation_gap")}
    used = {key: run.settings.get(key, v) for key, v in run.entry["params"].items()}
    metrics = {key: value for key, value in run.reported.items() if key not in ("round", "seconds")}
    metrics |= (
        {"reported_round": run.reported["round"]} if metrics and run.reported_line >= 0 else {}
    )
    main = run.metrics[0].name
    best = max if run.metrics[0].sign > 0 else min
    totals = {
        **marks,
        f"best_{main}": best((line[main] for line in run.rounds if main in line), default=None),
        "rounds_done": len(run.rounds),
        "seconds": round(sum(line["seconds"] for line in run.rounds), 3),
        "split_digest": run.split["digest"],
        "path": run.entry["path"],
    }
    return [identity | run.split["params"] | skew, used, metrics, totals]


def _csv_value(value: Any) -> Any:
    if isinstance(value, list | tuple | dict):
        return json.dumps(value)
    # A spreadsheet would run such text as a formula.
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return value
