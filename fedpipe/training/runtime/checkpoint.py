"""Reading and writing checkpoints. They hold only tensors and plain values, and run no code."""

import hashlib
import json
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fedpipe.errors import FedpipeError
from fedpipe.store.artifact import NewerFormatError
from fedpipe.store.atomic import atomic_path, write_json
from fedpipe.store.run import CHECKPOINTS, METRICS, RECORD, RunFolder
from fedpipe.training.models.tensor_digest import tensor_digest

FORMAT, FORMAT_VERSION = "fedpipe-checkpoint", 2
FILES = LATEST, PREVIOUS = CHECKPOINTS
_PREFIXES_OF_VERSION_1 = {"algorithm": "state of algorithm", "server": "state of server_opt"}


@dataclass(frozen=True)
class Checkpoint:
    metrics: list[dict[str, Any]]  # a line of metrics.jsonl for each finished round
    tensors: dict[str, Tensor]  # from `Server.state_dict`


class Lines(NamedTuple):
    """The start of metrics.jsonl, which stands for the lines in a checkpoint of a running run.

    With the lines themselves in each, a run's time would grow with the square of its rounds.
    """

    size: int
    sha256: str


def torch_save_atomically(
    path: Path, contents: Any, keep_old_as: Path | None = None, mode: int = 0o666
) -> None:
    with atomic_path(path) as temporary:
        # Through a file object, so that the temporary name does not enter the bytes.
        with open(temporary, "xb", opener=partial(os.open, mode=mode)) as file:
            try:
                torch.save(contents, file)
            except RuntimeError as error:
                # On a full disk torch also fails to close its archive, which hides the cause.
                raise error.__context__ or error from None
        if keep_old_as and path.exists():
            path.replace(keep_old_as)


def write_checkpoint(folder: Path, checkpoint: Checkpoint, lines: Lines | None = None) -> None:
    """Write the checkpoint with its metrics, or with only a reference to their `lines`."""
    metrics = json.dumps(lines._asdict() if lines else checkpoint.metrics)
    # torch.save would write a view's whole storage, so views are copied.
    tensors = {
        name: t.detach().to("cpu", copy=t.untyped_storage().nbytes() > t.nbytes)
        for name, t in checkpoint.tensors.items()
    }
    header = {"format": FORMAT, "format_version": FORMAT_VERSION}
    body = {"digest": tensor_digest(tensors, metrics), "metrics": metrics, "tensors": tensors}
    has_secret = any(name.startswith("state of privacy/") for name in tensors)
    mode = 0o600 if has_secret else 0o666
    torch_save_atomically(folder / LATEST, header | body, folder / PREVIOUS, mode)


def read_checkpoint(folder: Path) -> tuple[Checkpoint | None, list[Path]]:
    """Return the newest intact checkpoint, or None, and the damaged files that were skipped."""
    damaged: list[Path] = []
    for path in (folder / name for name in FILES if (folder / name).exists()):
        if checkpoint := _read(path):
            return checkpoint, damaged
        damaged.append(path)
    if damaged:
        names = " and ".join(path.name for path in damaged)
        raise FedpipeError(
            f"{damaged[0]} is damaged, or the {METRICS} beside it is, and there is no intact "
            f"earlier checkpoint. Delete {names} to train again from round 1."
        )
    return None, []


def _read(path: Path) -> Checkpoint | None:
    """Return the checkpoint at `path`, or None if the file is damaged."""
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
        version = stored["format_version"]
        if stored["format"] == FORMAT and version <= FORMAT_VERSION:
            tensors, metrics = stored["tensors"], json.loads(stored["metrics"])
            if stored["digest"] != tensor_digest(tensors, stored["metrics"]):
                return None
            if isinstance(metrics, dict):
                metrics = _read_lines(path.with_name(METRICS), Lines(**metrics))
            return metrics and Checkpoint(metrics, _renamed(tensors) if version == 1 else tensors)
        if stored["format"] != FORMAT:
            return None
    except PermissionError as error:
        raise FedpipeError(f"cannot read {path}: {error.strerror}.") from error
    except Exception:  # damage comes out of the unpickler as any kind of error
        return None
    raise NewerFormatError(
        f"{path} has format version {version}, and this fedpipe reads up to {FORMAT_VERSION}. "
        "Upgrade fedpipe."
    )


def _read_lines(path: Path, lines: Lines) -> list[dict[str, Any]] | None:
    text = path.read_bytes()[: lines.size]
    intact = hashlib.sha256(text).hexdigest() == lines.sha256
    return list(map(json.loads, text.splitlines())) if intact else None


def _renamed(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    names = (name.partition("/") for name in tensors)
    new = (_PREFIXES_OF_VERSION_1.get(head, head) + slash + rest for head, slash, rest in names)
    return dict(zip(new, tensors.values(), strict=True))


def copy_checkpoint(shorter: Path, longer: Path) -> int:
    """Copy the checkpoint of the run `shorter` to `longer`. Return its round, or 0 if none."""
    found, _ = read_checkpoint(shorter)
    if found is None:
        return 0
    # run.json is read second, so that it covers the checkpoint even if that run is still going.
    record = RunFolder(shorter).record()
    write_json(longer / RECORD, record | {"status": "running", "model_digest": None})
    write_checkpoint(longer, found)
    return len(found.metrics)
