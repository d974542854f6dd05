"""Comparing two builds: whether their data is the same, and the first stage that differs."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from fedpipe.report.manifest_entries import ManifestEntry


@dataclass(frozen=True)
class Comparison:
    same: bool
    lines: list[str]


def compare(ours: Sequence[ManifestEntry], theirs: Sequence[ManifestEntry]) -> Comparison:
    """Compare our artifacts with the entries of another build's manifest, dataset by dataset.

    The builds are the same if we have each of their datasets and splits, with equal digests. Source
    files may differ without harm, as mirrors do. Equal model weights are only counted, since
    weights are bit for bit equal only with `deterministic`, on one kind of hardware.
    """
    here = {entry["path"]: entry for entry in ours}
    same, lines = True, []
    for dataset, group in itertools.groupby(theirs, lambda entry: entry["dataset"]):
        entries = list(group)
        built = [entry for entry in entries if entry["stage"] not in ("run", "search", "choice")]
        differing = [e for e in built if here.get(e["path"], {}).get("digest") != e["digest"]]
        if any(entry["stage"] in ("data", "split") for entry in differing):
            same = False
            lines.append(f"{dataset}: DIFFERS. {_first_difference(differing, here)}")
            continue
        splits = sum(entry["stage"] == "split" for entry in built)
        line = f"{dataset}: the same data, and the same {splits} split(s)."
        receipts = [e["path"] for e in differing if e["stage"] == "source" and e["path"] in here]
        models = [path for path in receipts if "/sources/model-" in path]
        if len(models) < len(receipts):
            line += " The source files differ, but hold the same rows."
        if models:
            line += f" A pretrained model's files differ: {', '.join(models)}."
        if runs := [
            e for e in entries if e["stage"] == "run" and e["digest"] and e["path"] in here
        ]:
            equal = sum(here[run["path"]]["digest"] == run["digest"] for run in runs)
            line += f" {equal} of {len(runs)} run(s) in common have the same weights, bit for bit."
        lines.append(line)
    return Comparison(same, lines)


def _first_difference(differing: list[ManifestEntry], here: dict[str, ManifestEntry]) -> str:
    """Describe the earliest of the `differing` artifacts, and its settings that differ."""
    # If data.h5 is the same, differences in sources or tokens cannot explain a different split.
    if not any(entry["stage"] == "data" for entry in differing):
        differing = [entry for entry in differing if entry["stage"] == "split"]
    present = [entry for entry in differing if entry["path"] in here]
    if not present:
        absent = next(entry for entry in differing if entry["stage"] in ("data", "split"))
        return f"{absent['path']} has not been built here."
    theirs, ours = present[0], here[present[0]["path"]]
    text = f"The first stage that differs is {theirs['stage']} ({theirs['path']})."
    if theirs["stage"] == "source":
        return f"{text} Ours: {_sources(ours)}. Theirs: {_sources(theirs)}."
    for key in sorted(ours["params"].keys() | theirs["params"].keys()):
        if (mine := ours["params"].get(key)) != (other := theirs["params"].get(key)):
            text += f" `{key}` is {mine!r} here and {other!r} there."
    return text


def _sources(entry: ManifestEntry) -> str:
    return ", ".join(f"{source['name']} ({source['sha256'][:12]})" for source in entry["sources"])
