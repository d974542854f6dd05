"""Reading and writing checkpoints. They hold only tensors and plain values, and run no code."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fedpipe.errors import FedpipeError
from fedpipe.store.artifact import NewerFormatError
from fedpipe.store.atomic import atomic_path
from fedpipe.store.run import CHECKPOINTS
from fedpipe.training.tensor_digest import tensor_digest

FORMAT, FORMAT_VERSION = "fedpipe-checkpoint", 1
FILES = LATEST, PREVIOUS = CHECKPOINTS


@dataclass(frozen=True)
class Checkpoint:
    metrics: list[dict[str, Any]]  # a line of metrics.jsonl for each finished round
    tensors: dict[str, Tensor]  # from `Server.state_dict`


def torch_save_atomically(path: Path, contents: Any, keep_old_as: Path | None = None) -> None:
    with atomic_path(path) as temporary:
        # Through a file object, so that the temporary name does not enter the bytes.
        with temporary.open("wb") as file:
            try:
                torch.save(contents, file)
            except RuntimeError as error:
                # On a full disk torch also fails to close its archive, which hides the cause.
                raise error.__context__ or error from None
        if keep_old_as and path.exists():
            path.replace(keep_old_as)


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    metrics = json.dumps(checkpoint.metrics)
    # torch.save would write a view's whole storage, so views are copied.
    tensors = {
        name: t.detach().to("cpu", copy=t.untyped_storage().nbytes() > t.nbytes)
        for name, t in checkpoint.tensors.items()
    }
    header = {"format": FORMAT, "format_version": FORMAT_VERSION}
    body = {"digest": tensor_digest(tensors, metrics), "metrics": metrics, "tensors": tensors}
    torch_save_atomically(folder / LATEST, header | body, keep_old_as=folder / PREVIOUS)


def read_checkpoint(folder: Path) -> tuple[Checkpoint | None, list[Path]]:
    """Return the newest intact checkpoint, or None, and the damaged files that were skipped."""
    damaged: list[Path] = []
    for path in (folder / name for name in FILES if (folder / name).exists()):
        if checkpoint := _read(path):
            return checkpoint, damaged
        damaged.append(path)
    if damaged:
        raise FedpipeError(
            f"{damaged[0]} is damaged, and there is no intact earlier checkpoint. Delete "
            f"{' and '.join(path.name for path in damaged)} to train again from round 1."
        )
    return None, []


def _read(path: Path) -> Checkpoint | None:
    """Return the checkpoint at `path`, or None if the file is damaged."""
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
        version = stored["format_version"]
        if stored["format"] == FORMAT and version <= FORMAT_VERSION:
            intact = stored["digest"] == tensor_digest(stored["tensors"], stored["metrics"])
            return Checkpoint(json.loads(stored["metrics"]), stored["tensors"]) if intact else None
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
