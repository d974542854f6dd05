"""The entries of a manifest, read from the artifacts themselves."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fedpipe.sources.download.receipt import Receipt
from fedpipe.store.artifact import Artifact, settings_of
from fedpipe.store.data import TABLE_COUNTS
from fedpipe.store.digest import file_sha256, json_digest
from fedpipe.store.run import JOB, RECORD, RunFolder
from fedpipe.store.sealed_json import TUNING, read_sealed, tuning_kind

# The values of an entry's "stage", in the order of the chain. Any other kind comes after them.
_KINDS: tuple[str, ...] = ("source", "tokens", "vocab", "vectors", "inputs", "data", "split", "run")
_KINDS += ("search", "choice")

ManifestEntry = dict[str, Any]


def discover(results: Path, listed: Iterable[str] = ()) -> list[Path]:
    """Return every artifact in a results folder. A run is named by its run.json.

    `listed` has the paths in the manifest, which also knows the files of tuning and of any
    further stage.
    """
    patterns = (
        "*/sources/*.json",
        "*/text/*.h5",
        "*/encoder/inputs.h5",
        "*/data.h5",
        "*/splits/*/*.h5",
    )
    found = {path for one in (*patterns, f"*/runs/*/*/*/{RECORD}") for path in results.glob(one)}
    found |= {results / name for name in listed if name.endswith((".h5", *TUNING))}
    # A name that starts with a dot is a half-written file's.
    return sorted(path for path in found if path.exists() and not path.name.startswith("."))


def read_entries(results: Path, paths: Iterable[Path]) -> list[ManifestEntry]:
    """Return an entry for each artifact, in the order of the chain. A damaged one is an error."""
    rank = {kind: number for number, kind in enumerate(_KINDS)}
    entries = [entry_of(results, path) for path in paths]
    return sorted(entries, key=lambda e: (e["dataset"], rank.get(e["stage"], len(rank)), e["path"]))


def entry_of(results: Path, path: Path) -> ManifestEntry:
    """Return the entry of an HDF5 file, a receipt, a record of tuning, or any file of a run."""
    if path.suffix == ".h5":
        entry = _hdf5(path)
    elif path.name.endswith(TUNING):
        stored = read_sealed(path, kind := tuning_kind(path))
        entry = {"stage": kind, "digest": stored["digest"], "params": {}, **stored["outcome"]}
        entry["files"] = {path: file_sha256(path)}
    elif path.parent.name == "sources":
        sources = (receipt := Receipt.read(path)).summary()
        digest = json_digest([source["sha256"] for source in sources])
        entry = {"stage": "source", "digest": digest, "params": {}, "sources": sources, "files": {}}
        entry |= {"commit": receipt.commit} if receipt.commit else {}
    else:
        path = path.parent
        entry = _run(RunFolder(path))
    relative = path.relative_to(results)
    files = {file.relative_to(results).as_posix(): sha for file, sha in entry["files"].items()}
    return {"path": relative.as_posix(), "dataset": relative.parts[0], **entry, "files": files}


def split_of(run: ManifestEntry) -> str:
    """Return the path of the split that a run was trained on."""
    dataset, _, setting, _, seed = run["path"].split("/")
    return f"{dataset}/splits/{setting}/{seed}.h5"


def _hdf5(path: Path) -> ManifestEntry:
    artifact = Artifact(path)
    artifact.verify()
    entry = {
        "stage": artifact.kind.removeprefix("fedpipe-"),
        "digest": artifact.digest,
        "params": artifact.settings,
        "files": {path: file_sha256(path)},
    }
    entry |= {
        key: found for key in ("warnings", *TABLE_COUNTS) if (found := artifact.info.get(key))
    }
    of_split = ("skew", "dropped", "val_by")
    return entry | {key: artifact.info[key] for key in of_split if key in artifact.info}


def _run(run: RunFolder) -> ManifestEntry:
    files, params = {}, None
    if (run.path / JOB).exists():
        job, _ = run.verified(every_file=True)
        files = {run.path / name: sha256 for name, sha256 in job["files"].items()}
        files |= {run.path / JOB: file_sha256(run.path / JOB)} if files else {}
        params = settings_of(job["params"])
    record = run.record()
    return {
        "stage": "run",
        "digest": record.get("model_digest"),
        "params": params or record["settings"],
        "status": record["status"],
        "split_digest": record["split_digest"],
        "files": files,
    }
