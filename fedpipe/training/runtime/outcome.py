"""What a run ends with: the server's model, each client's scores and the clients' own models."""

import csv
import io
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fedpipe.errors import FedpipeError
from fedpipe.store.artifact import NewerFormatError
from fedpipe.store.atomic import write_text
from fedpipe.store.run import CLIENT_SCORES, MODEL, PERSONAL_MODELS, altered_file_error
from fedpipe.training.executor.client_scores import UNSAVED, OwnTensors
from fedpipe.training.models.parameters import clone
from fedpipe.training.models.several import ClientModels
from fedpipe.training.runtime.checkpoint import torch_save_atomically

FORMAT, FORMAT_VERSION = "fedpipe-personal-models", 1


class Outcome(NamedTuple):
    model: nn.Module
    clients: list[dict[str, Any]]
    own_tensors: OwnTensors

    def write_client_files(self, folder: Path) -> None:
        if self.clients:
            table = csv.DictWriter(text := io.StringIO(), self.clients[0], lineterminator="\n")
            table.writeheader()
            table.writerows(self.clients)
            write_text(folder / CLIENT_SCORES, text.getvalue())
        if self.own_tensors:
            header = {"format": FORMAT, "format_version": FORMAT_VERSION}
            torch_save_atomically(folder / PERSONAL_MODELS, header | {"tensors": self.own_tensors})
        else:  # a shorter run in this folder may have left one
            (folder / PERSONAL_MODELS).unlink(missing_ok=True)


def load_personal_model(out: str | Path, model: nn.Module, client: int) -> nn.Module:
    """Return a copy of `model`, as `build_model` gives it, with a client's weights from a run.

    A client without a model of its own gets the server's.
    """
    folder, module = Path(out).expanduser(), clone(model)
    if not (folder / MODEL).exists():
        raise FedpipeError(f"{folder} holds no {MODEL}, so it is not a complete run.")
    module.load_state_dict(torch.load(folder / MODEL, weights_only=True))
    return with_own_tensors(module, read_own_tensors(folder), client)


@torch.no_grad()
def with_own_tensors(module: nn.Module, own_tensors: OwnTensors, client: int) -> nn.Module:
    """Turn `module` from the server's model into the client's, in place, and return it."""
    named: dict[str, Tensor] = {**dict(module.named_parameters()), **dict(module.named_buffers())}
    for name, own in own_tensors.items():
        for [row] in (own["clients"] == client).nonzero().tolist():
            if name == UNSAVED:
                raise FedpipeError(
                    f"client {client}'s model is not saved, as `personal_model` returned a "
                    "function or another kind of module than the run's. Save it in that hook."
                )
            named[name].copy_(own["values"][row])
    return (module[client % len(module)] if isinstance(module, ClientModels) else module).eval()


def read_own_tensors(folder: Path) -> OwnTensors:
    if not (path := folder / PERSONAL_MODELS).exists():
        return {}
    try:
        stored = torch.load(path, weights_only=True, mmap=True)
        version, tensors = stored["format_version"], stored["tensors"]
    except Exception as error:  # damage comes out of the unpickler as any kind of error
        raise altered_file_error(path) from error
    if version > FORMAT_VERSION:
        raise NewerFormatError(f"a later release wrote {path}. Upgrade fedpipe.")
    return tensors
