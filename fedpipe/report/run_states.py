"""The runs of a manifest as their folders have them now, which a later build may have changed."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.report.manifest_entries import ManifestEntry, split_of
from fedpipe.report.runs import Run
from fedpipe.store.run import RECORD, STALE, RunFolder
from fedpipe.store.split import SplitFile
from fedpipe.training.runtime.staleness import changed_built_ins


def as_in_folders(results: Path, manifest: Mapping[str, Any]) -> dict[str, list[Run]]:
    """Return the runs by dataset. Beside an unfinished rebuild's, the outdated ones are stale."""
    by_path = {entry["path"]: entry for entry in manifest["artifacts"]}
    entries = [entry for entry in by_path.values() if entry["stage"] == "run"]
    runs = [_read(results, entry, by_path[split_of(entry)]) for entry in entries]
    pairs = list(zip(runs, entries, strict=True))
    rebuilt = [run for run, entry in pairs if run.entry != entry]
    new_code = {key: sha for run in rebuilt for key, sha in run.record.get("code", {}).items()}
    by_dataset: dict[str, list[Run]] = {}
    for run, entry in pairs:
        if rebuilt and run.entry == entry and _is_outdated(results, run, new_code):
            run = replace(run, entry={**entry, "status": STALE})
        by_dataset.setdefault(entry["dataset"], []).append(run)
    return by_dataset


def _read(results: Path, entry: ManifestEntry, split: ManifestEntry) -> Run:
    folder = RunFolder(results / entry["path"])
    if not (folder.path / RECORD).exists():
        return Run({**entry, "status": "missing"}, split, {"settings": entry["params"]}, [])
    record = folder.checked_record()
    now = {key: record[key] for key in ("status", "split_digest")}
    entry = {**entry, **now, "digest": record.get("model_digest")}
    return Run(entry, split, record, folder.metrics())


def _is_outdated(results: Path, run: Run, new_code: Mapping[str, str]) -> bool:
    """Compare with the newer runs' code, as the user's files may not be at hand."""
    if any(new_code.get(key, sha) != sha for key, sha in run.record.get("code", {}).items()):
        return True
    folder = RunFolder(results / run.entry["path"])
    with suppress(FedpipeError):  # the split is being rebuilt
        split = SplitFile(folder.split_path)
        is_on_other_rows = split.digest != run.record["split_digest"]
        return is_on_other_rows or bool(changed_built_ins(folder, run.record, lambda: split))
    return True
