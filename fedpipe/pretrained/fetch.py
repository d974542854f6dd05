"""Getting a model's files: from its folder, from the Hub's cache, or from the Hub."""

from collections.abc import Sequence
from pathlib import Path

from fedpipe.errors import FedpipeError, error_context
from fedpipe.pretrained.folder import SETTINGS, UNUSED, WEIGHTS, ModelFolder
from fedpipe.pretrained.libraries import library
from fedpipe.pretrained.names import local_folder, receipt_role
from fedpipe.sources.download.hub_calls import download_snapshot
from fedpipe.sources.download.receipt import Receipt


def fetch_model(name: str, *, weights: bool = True, offline: bool = False) -> ModelFolder:
    """Return the checked files of the model `name` or, without `weights`, of its tokenizer."""
    if path := local_folder(name):
        if not path.is_dir():
            start = "" if path.is_absolute() else f" Relative paths start at {Path.cwd()}."
            raise FedpipeError(
                f"{name} is not a folder, nor a name on the Hub such as org/name.{start}"
            )
        folder = ModelFolder(name, path)
    else:
        path = _download(name, None, SETTINGS, offline)
        folder = ModelFolder(name, path, commit=path.name)
    # Before the weights, so that a model that is refused costs no large download.
    folder.check_settings(weights)
    if weights:
        if folder.commit:
            _download(name, folder.commit, WEIGHTS, offline)
        folder.check_weights()
    return folder


def model_for_dataset(name: str, dataset: Path | None) -> ModelFolder:
    """Return the files that a build has recorded in the folder `dataset`, or else fetch them."""
    if dataset and not local_folder(name):
        path = dataset / "sources" / f"{receipt_role(name)}.json"
        if path.exists():
            if not (receipt := Receipt.read(path)).missing():
                return ModelFolder.from_receipt(receipt)
            pinned = fetch_model(f"{name.partition('@')[0]}@{receipt.commit}")
            return ModelFolder(name, pinned.path, pinned.commit)
    return fetch_model(name)


def _download(name: str, commit: str | None, patterns: Sequence[str], offline: bool) -> Path:
    library("huggingface_hub")  # or say how to install it
    repository, _, revision = name.partition("@")
    with error_context(f"cannot get {name}"):
        wanted = commit or revision or None
        return download_snapshot("model", repository, wanted, patterns, offline, UNUSED)
