"""Verifying that the artifacts on disk are still what was built."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.report.manifest_entries import ManifestEntry, discover, entry_of, split_of
from fedpipe.store.artifact import Artifact
from fedpipe.store.digest import file_sha256
from fedpipe.store.manifest import read_manifest
from fedpipe.store.split import SplitFile


@dataclass
class Findings:
    """The result of `verify`: the intact artifacts, and a message for each problem."""

    intact: list[ManifestEntry] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    # Intact artifacts that the manifest does not list, and whose data has since been rebuilt.
    superseded: list[Path] = field(default_factory=list)

    @contextmanager
    def collect_errors(self, path: Path) -> Iterator[None]:
        """Record the block's error and continue, so that one pass names every damaged file."""
        try:
            yield
        except FedpipeError as error:
            self.errors.append(str(error))
        except (KeyError, TypeError, OSError) as error:
            self.errors.append(f"{path} is damaged or unreadable ({error!r}).")


def verify(path: Path) -> Findings:
    """Check one HDF5 file, or every artifact in a results folder and in its manifest."""
    findings = Findings()
    if not path.exists():
        raise FedpipeError(f"there is no {path}. Give a results folder or one of its .h5 files.")
    if path.is_file():
        with findings.collect_errors(path):
            artifact = Artifact(path)
            artifact.verify()
            if artifact.kind == SplitFile.KIND:
                check_split(SplitFile(path))
            findings.intact.append({"path": path.name, "digest": artifact.digest})
        return findings

    manifest = path / "manifest.json"
    listed: dict[str, ManifestEntry] = {}
    if manifest.exists():
        with findings.collect_errors(manifest):
            listed = {entry["path"]: entry for entry in read_manifest(manifest)["artifacts"]}
    artifacts = discover(path, listed)
    if not artifacts and not manifest.exists():
        raise FedpipeError(f"{path} holds no artifacts. Give the config's `results` folder.")
    for artifact_path in artifacts:
        with findings.collect_errors(artifact_path):
            entry = entry_of(path, artifact_path)
            if _is_superseded(path, entry, listed):
                findings.superseded.append(artifact_path)
                continue
            if entry["stage"] == "split":
                check_split(SplitFile(artifact_path))
            if entry["stage"] == "run":
                _check_run(path, entry)
            findings.intact.append(entry)
    with findings.collect_errors(manifest):
        findings.errors += _against_manifest(path, listed.values(), findings)
    return findings


def _is_superseded(
    results: Path, entry: ManifestEntry, listed: Mapping[str, ManifestEntry]
) -> bool:
    if entry["path"] in listed:
        return False
    if entry["stage"] == "split" and (data := listed.get(f"{entry['dataset']}/data.h5")):
        return SplitFile(results / entry["path"]).data_digest != data["digest"]
    if entry["stage"] == "run" and (split := listed.get(split_of(entry))):
        return entry["split_digest"] != split["digest"]
    return False


def check_split(split: SplitFile) -> None:
    """Raise an error unless every row of the data is used once or is counted as dropped."""
    parts = (data := split.open_data()).parts
    used_rows = {name: [np.empty(0, np.int64)] for name in parts}
    used_rows["train"] += [split.train.values, split.server]
    used_rows["test"].append(split.test.values)
    used_rows[split.val_part].append(split.val)
    counted = {"train": split.info.get("dropped", {}), "test": split.info.get("test_dropped", {})}

    for lists in (split.train, split.test):
        if lists.offsets[0] != 0 or lists.offsets[-1] != len(lists.values) or lists.sizes.min() < 0:
            raise FedpipeError(f"{split.path}: the clients' offsets do not divide their rows.")
    for name, part in parts.items():
        rows = np.concatenate(used_rows[name])
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(part):
            raise FedpipeError(f"{split.path} names rows that the {name} part does not have.")
        if len(rows) and np.bincount(rows).max() > 1:
            raise FedpipeError(f"{split.path} has a row of the {name} part in two places.")
        if lost := len(part) - len(rows) - sum(counted.get(name, {}).values()):
            raise FedpipeError(f"{split.path} does not account for {lost} rows of the {name} part.")
    if noise := split.label_noise:
        if not np.isin(noise.rows, split.train.values).all():
            raise FedpipeError(f"{split.path} has `label_noise` on a row that no client has.")
        is_known = np.isin(noise.labels, range(len(data.classes)))
        if not (is_known & (noise.labels != parts["train"].labels[noise.rows])).all():
            raise FedpipeError(f"{split.path} has a noisy label that is not another class.")


def _check_run(results: Path, entry: ManifestEntry) -> None:
    """Raise an error if the split on disk is not the split that the run was trained on."""
    split = results / split_of(entry)
    try:
        digest = SplitFile(split).digest
    except FedpipeError:
        return  # the damaged split is reported by its own check
    if digest != entry["split_digest"]:
        raise FedpipeError(
            f"{results / entry['path']} was trained on an earlier {split}. Build again."
        )


def _against_manifest(
    results: Path, listed: Iterable[ManifestEntry], findings: Findings
) -> list[str]:
    """Return a message for each file that differs from the manifest and is not yet reported."""
    intact = {entry["path"]: entry for entry in findings.intact}
    hashed = {name: sha256 for entry in findings.intact for name, sha256 in entry["files"].items()}
    named = "\n".join(findings.errors)
    errors = []
    for entry in listed:
        differing = [
            name
            for name, sha256 in entry["files"].items()
            if not (results / name).exists()
            or (hashed.get(name) or file_sha256(results / name)) != sha256
        ]
        if not differing and intact.get(entry["path"], {}).get("digest", 0) != entry["digest"]:
            differing = [] if entry["path"] in named else [entry["path"]]
        for path in (results / name for name in differing if name not in named):
            state = "is damaged, or was rebuilt since" if path.exists() else "is missing"
            errors.append(f"{path} {state}: it is not what the manifest lists. Build again.")
    return errors
