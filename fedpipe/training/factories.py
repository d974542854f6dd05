"""From names, import paths and objects to the model, loss and algorithm of a run."""

import inspect
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedpipe.data.batch.gather import Gatherer
from fedpipe.data.federation import DataSpec, Federation
from fedpipe.errors import FedpipeError, error_context, unknown_name
from fedpipe.randomness import derive_seed
from fedpipe.training.algorithms import ALGORITHMS
from fedpipe.training.algorithms.base import Algorithm
from fedpipe.training.models import MODELS
from fedpipe.training.models.convolutional import LEAST_SIDE
from fedpipe.training.models.dense import Standardize
from fedpipe.training.objective import OBJECTIVES, Objective
from fedpipe.training.parameters import clone, trainable
from fedpipe.training.runtime.rng import seed_generators
from fedpipe.training.settings import LOSSES, Settings
from fedpipe.user_code.modules import user_location

_ROWS_TO_MEASURE, _BATCH = 8192, 256


def default_model(spec: DataSpec) -> str:
    if spec.task == "language_model":
        return "lstm-lm"
    if spec.kind == "text":
        return "bow"
    return "lenet" if spec.kind == "images" and min(spec.shape[1:]) >= LEAST_SIDE else "mlp"


def build_model(
    spec: DataSpec, model: str | Callable[..., nn.Module] | None = None, /, **model_args: Any
) -> nn.Module:
    """A new module, as `--model` and `--model-args` make it. A run's model.pt loads into it."""
    model = model or default_model(spec)
    function = _resolve("model", model, MODELS)
    with blamed_on_user(f"building the model {name_of(model)}"):
        signature = inspect.signature(function)
        if not any(one.kind is one.VAR_KEYWORD for one in signature.parameters.values()):
            allowed = list(signature.parameters)[1:]
            for key in sorted(model_args.keys() - allowed):
                with error_context("`model_args`"):
                    raise unknown_name("argument", key, allowed or ["(none)"])
        module = function(spec, **model_args)
    if not isinstance(module, nn.Module):
        raise FedpipeError(f"{name_of(model)} must return a torch.nn.Module, not {module!r}.")
    return module


def first_model(
    fed: Federation, model: Any, objective: Objective, settings: Settings, device: torch.device
) -> nn.Module:
    """The model that round 1 starts from, checked against the data."""
    seed_generators(device, derive_seed(settings.seed, "model"))
    if isinstance(model, nn.Module):
        if settings.model_args:
            raise FedpipeError("`model_args` has no effect on a finished module. Leave it out.")
        module = clone(model).to(device)
    else:
        module = build_model(fed.spec, model, **settings.model_args or {}).to(device)
    rows = fed.split.train.values
    if not len(rows):
        raise FedpipeError(f"the clients of {fed.split.path} have no rows to train on.")
    gather = fed.gatherer("train", device, resident=False)
    x, y = gather(np.resize(rows[:2], 2))
    # This call also gives lazy layers their weights.
    with blamed_on_user("calling the model"), torch.no_grad():
        objective.check(module.eval()(x), y, fed.spec)
    if not trainable(module):
        raise FedpipeError("the model has no parameters that require a gradient. Unfreeze some.")
    for part in module.modules():
        if isinstance(part, Standardize) and not settings.no_normalize:
            sample = rows[:: -(-len(rows) // _ROWS_TO_MEASURE)]
            part.fit(_inputs_of(part, module, gather, sample))
    return module


@torch.no_grad()
def _inputs_of(part: nn.Module, module: nn.Module, gather: Gatherer, rows: np.ndarray) -> Tensor:
    seen: list[Tensor] = []
    with part.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        for start in range(0, len(rows), _BATCH):
            module(gather(rows[start : start + _BATCH])[0])
    return torch.cat(seen)


def build_objective(fed: Federation, loss: Any, device: torch.device) -> Objective:
    if (kind := OBJECTIVES.get(fed.data.task)) is None:
        raise FedpipeError(
            f"{fed.data.path} holds {fed.data.task} data, and training takes only "
            f"{' or '.join(OBJECTIVES)}. Use its loaders in a loop of your own."
        )
    loss = _resolve("loss", loss, LOSSES)
    with blamed_on_user("building the loss"):
        loss = loss() if isinstance(loss, type) else loss
    return kind(clone(loss).to(device) if isinstance(loss, nn.Module) else loss)


def build_algorithm(algorithm: Any) -> Algorithm:
    found = _resolve("algorithm", algorithm, ALGORITHMS)
    with blamed_on_user("building the algorithm"):
        found = found() if isinstance(found, type) else found
    if not isinstance(found, Algorithm):
        raise FedpipeError(
            f"{name_of(algorithm)} must be a subclass of fedpipe.training.Algorithm."
        )
    return found


def name_of(thing: Any) -> str:
    """What run.json calls a model, loss or algorithm."""
    if isinstance(thing, str):
        return thing
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}:{named.__qualname__}".replace("<", "").replace(">", "")


@contextmanager
def blamed_on_user(doing: str) -> Iterator[None]:
    """Turns a fault in the user's code into one line that says where it lies."""
    try:
        yield
    except FedpipeError:
        raise
    except Exception as error:
        libraries = tuple(
            str(Path(path).parent) for path in (torch.__file__, Path(__file__).parent)
        )
        frames = traceback.extract_tb(error.__traceback__)[1:]
        own = [one for one in frames if not one.filename.startswith((*libraries, "<frozen"))]
        place = user_location(error) or (f" at {own[-1].filename}:{own[-1].lineno}" if own else "")
        raise FedpipeError(f"{doing} failed{place}: {type(error).__name__}: {error}") from error


def _resolve(what: str, given: Any, table: Mapping[str, str]) -> Any:
    if not isinstance(given, str):
        return given
    if given not in table and ":" not in given:
        raise unknown_name(what, given, table)
    # `python /elsewhere/train.py` does not look for modules in the working directory.
    if given not in table and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    with blamed_on_user(f"importing the {what} {given} from the working directory or PYTHONPATH"):
        return pkgutil.resolve_name(table.get(given, given))
