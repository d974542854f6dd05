"""Reading the runs that a manifest lists, and summarising them as CSV."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedpipe.report.manifest_entries import ManifestEntry, split_of
from fedpipe.report.metrics import METRICS, Metric
from fedpipe.store.run import RunFolder


@dataclass(frozen=True)
class Run:
    """One training run: its manifest entry, its split's entry, and the files that it wrote."""

    entry: ManifestEntry
    split: ManifestEntry
    record: Mapping[str, Any]  # run.json
    rounds: Sequence[Mapping[str, Any]]  # metrics.jsonl
    label: str | None = None  # from the config that the report is built for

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
    def params(self) -> Mapping[str, Any]:
        """The keys that the config gave the run, with the loss that its task defaulted to."""
        params = self.entry["params"]
        return params | {"loss": self.record["settings"]["loss"]} if "loss" in params else params

    @property
    def metrics(self) -> Sequence[Metric]:
        """The metrics of the run's task, the main one first."""
        return METRICS[self.record.get("task", "classification")]

    @property
    def final(self) -> Mapping[str, Any]:
        """The last round's metrics, or {} if the run diverged."""
        return self.rounds[-1] if self.entry["status"] == "complete" else {}


def read_runs(
    results: Path, entries: Sequence[ManifestEntry], labels: Mapping[str, str]
) -> list[Run]:
    """`labels` is keyed by a run's path."""
    by_path = {entry["path"]: entry for entry in entries}
    runs = []
    for entry in entries:
        if entry["stage"] == "run":
            folder = RunFolder(results / entry["path"])
            split, label = by_path[split_of(entry)], labels.get(entry["path"])
            runs.append(Run(entry, split, folder.record(), folder.metrics(), label))
    return runs


def summary_csv(runs: Iterable[Run]) -> str:
    """Return the text of summary.csv, which has a row for each run."""
    first_columns = ["dataset", "setting", "run", "seed", "status"]
    rows = [_summary_row(run) for run in runs]
    groups = [[key for row in rows for key in row[group]] for group in range(4)]
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list(dict.fromkeys(first_columns + [k for g in groups for k in g]))
    )
    writer.writeheader()
    for row in rows:
        writer.writerow({key: _csv_value(value) for group in row for key, value in group.items()})
    return text.getvalue()


def _summary_row(run: Run) -> list[dict[str, Any]]:
    """Return a run's columns in four groups, so that a key that few runs have joins its group."""
    identity = {"setting": run.setting, "run": run.name, "status": run.entry["status"]}
    identity |= {"label": run.label} if run.label else {}
    skew = {key: run.split["skew"].get(key) for key in ("hellinger", "jensen_shannon")}
    skew |= {k: v for k, v in run.split["skew"].items() if k in ("label_hellinger", "rotation_gap")}
    used = {key: run.record["settings"].get(key, v) for key, v in run.entry["params"].items()}
    metrics = {key: value for key, value in run.final.items() if key not in ("round", "seconds")}
    main = f"test_{run.metrics[0].key}"
    best = max if run.metrics[0].sign > 0 else min
    totals = {
        f"best_{main}": best((line[main] for line in run.rounds if main in line), default=None),
        "rounds_done": len(run.rounds),
        "seconds": round(sum(line["seconds"] for line in run.rounds), 3),
        "split_digest": run.split["digest"],
        "path": run.entry["path"],
    }
    return [identity | run.split["params"] | skew, used, metrics, totals]


def _csv_value(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value)
    # A spreadsheet would run such text as a formula.
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return value
