"""Building a run's model and loss from built-in names, import paths or objects."""

import inspect
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import Tensor, nn

from fedpipe.data.batch.gather import Gatherer
from fedpipe.data.federation import DataSpec, Federation
from fedpipe.errors import FedpipeError, error_context, unknown_name
from fedpipe.pretrained.names import ModelName, is_pretrained
from fedpipe.randomness import derive_seed
from fedpipe.training.freezing import freeze, share_frozen
from fedpipe.training.long_texts import divide
from fedpipe.training.models import MODELS
from fedpipe.training.models.convolutional import MIN_SIDE
from fedpipe.training.models.dense import Standardize
from fedpipe.training.models.pretrained.factory import PretrainedFactory
from fedpipe.training.objective import OBJECTIVES, Objective
from fedpipe.training.parameters import clone, preserve_values, trainable
from fedpipe.training.population import Population
from fedpipe.training.private_inputs import refuse_private_statistics
from fedpipe.training.runtime.rng import seed_generators
from fedpipe.training.settings import LOSSES, Settings
from fedpipe.training.slots import refuse_unknown_arguments
from fedpipe.user_code.modules import user_location

# `Standardize` layers are fitted on up to this many training rows, in batches of this size.
_STANDARDIZE_ROWS, _STANDARDIZE_BATCH = 8192, 256


def default_model(spec: DataSpec) -> str:
    if spec.task == "language_model" or (spec.task == "dialogue" and spec.tokenizer):
        return "lstm-lm"
    if spec.kind == "text":
        return "lstm" if spec.windows else "bow"
    return "lenet" if spec.kind == "images" and min(spec.shape[1:]) >= MIN_SIDE else "mlp"


def default_loss(spec: DataSpec) -> str:
    return OBJECTIVES.get(spec.task, Objective).LOSSES[0]


def build_model(
    spec: DataSpec, model: str | Callable[..., nn.Module] | None = None, /, **model_args: Any
) -> nn.Module:
    """Return a new module, as `--model` and `--model-args` build it. model.pt loads into it.

    A pretrained model also takes the run's `lora_rank`, `lora_alpha` and `lora_targets`.
    """
    model = model or default_model(spec)
    if is_pretrained(model):
        model = PretrainedFactory.locate(ModelName().parse(model), spec)
    function = resolve("model", model, MODELS)
    with explain_failure(f"building the model {name_of(model)}"):
        signature = inspect.signature(function)
        if not any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values()):
            with error_context("`model_args`"):
                refuse_unknown_arguments(model_args, list(signature.parameters)[1:])
        module = function(spec, **model_args)
    if not isinstance(module, nn.Module):
        raise FedpipeError(f"{name_of(model)} must return a torch.nn.Module, not {module!r}.")
    return module


def initial_model(
    fed: Federation, model: Any, objective: Objective, settings: Settings, device: torch.device
) -> nn.Module:
    """Return the model that round 1 starts from, in the modes it trains in, after a trial call."""
    seed_generators(device, derive_seed(settings.seed, "model"))
    if isinstance(model, nn.Module):
        if settings.model_args:
            raise FedpipeError(
                "`model_args` has no effect on a module that is already built. Leave it out."
            )
        module = clone(model).to(device)
    else:
        spec = replace(fed.spec, pixels=None) if settings.no_normalize else fed.spec
        module = build_model(spec, model, **settings.model_args or {}).to(device)
    if settings.dp_clip:
        refuse_private_statistics(fed, module, settings)
    freeze(module, settings.freeze or ())
    rows = Population(fed, settings).rows.values
    if not len(rows):
        raise FedpipeError(f"the clients of {fed.split.path} have no rows to train on.")
    gather = fed.gatherer("train", device, resident=False)
    data, target = gather(np.resize(rows[:2], 2))
    frozen_layers = [layer for layer in module.modules() if module.training > layer.training]
    renormed = [layer.weight for layer in module.modules() if _has_max_norm(layer)]
    # This call also gives lazy layers their weights.
    with explain_failure("calling the model"), torch.no_grad(), preserve_values(renormed):
        objective.check(module.eval()(data), target, fed.spec)
    if not trainable(module):
        raise FedpipeError("the model has no parameters that require a gradient. Unfreeze some.")
    for layer in module.modules():
        if isinstance(layer, Standardize) and not settings.no_normalize:
            sample = rows[:: -(-len(rows) // _STANDARDIZE_ROWS)]
            layer.fit(_layer_inputs(layer, module, gather, sample))
    module.train()
    for layer in frozen_layers:
        layer.training = False
    share_frozen(module, data)
    return module


def _has_max_norm(layer: nn.Module) -> TypeGuard[nn.Embedding | nn.EmbeddingBag]:
    return isinstance(layer, nn.Embedding | nn.EmbeddingBag) and layer.max_norm is not None


@torch.no_grad()
def _layer_inputs(
    layer: nn.Module, module: nn.Module, gather: Gatherer, rows: np.ndarray
) -> Tensor:
    """Return what `layer` receives when `module` runs on `rows`, shaped `(rows, features)`."""
    captured: list[Tensor] = []
    with layer.register_forward_pre_hook(lambda _, inputs: captured.append(inputs[0])):
        for start in range(0, len(rows), _STANDARDIZE_BATCH):
            batch = rows[start : start + _STANDARDIZE_BATCH]
            for piece in divide(gather, batch):
                module(gather(batch[piece])[0])
    return torch.cat(captured)


def build_objective(fed: Federation, loss: Any, device: torch.device) -> Objective:
    if (kind := OBJECTIVES.get(fed.data.task)) is None:
        chat = ", or give it a chat model's `tokenizer`" * (fed.data.task == "dialogue")
        raise FedpipeError(
            f"{fed.data.path} holds {fed.data.task} data, and training takes only "
            f"{', '.join(OBJECTIVES)}. Use its loaders in a loop of your own{chat}."
        )
    if isinstance(loss, str) and loss in LOSSES and loss not in kind.LOSSES:
        raise FedpipeError(
            f"`loss` {loss} does not fit the task {fed.data.task}, which takes "
            f"{' or '.join(kind.LOSSES)}, or a loss of your own. Leave it out."
        )
    loss = resolve("loss", kind.LOSSES[0] if loss is None else loss, LOSSES)
    with explain_failure("building the loss"):
        loss = loss() if isinstance(loss, type) else loss
    return kind.for_data(clone(loss).to(device) if isinstance(loss, nn.Module) else loss, fed.data)


def name_of(component: Any) -> str:
    """Return the name that run.json records for a model, loss or part."""
    if isinstance(component, str):
        return component
    if isinstance(component, PretrainedFactory):
        return component.folder.name
    named = component if hasattr(component, "__qualname__") else type(component)
    return f"{named.__module__}:{named.__qualname__}".replace("<", "").replace(">", "")


@contextmanager
def explain_failure(action: str) -> Iterator[None]:
    """Turn an exception in the user's code into a one-line error with its file and line."""
    try:
        yield
    except FedpipeError:
        raise
    except Exception as error:
        libraries = tuple(
            str(Path(path).parent)
            for path in (torch.__file__, pkgutil.__file__, Path(__file__).parent)
        )
        frames = traceback.extract_tb(error.__traceback__)[1:]
        user_frames = [f for f in frames if not f.filename.startswith((*libraries, "<frozen"))]
        fallback = f" at {user_frames[-1].filename}:{user_frames[-1].lineno}" if user_frames else ""
        place = user_location(error) or fallback
        raise FedpipeError(f"{action} failed{place}: {type(error).__name__}: {error}") from error


def resolve(what: str, value: Any, table: Mapping[str, Any]) -> Any:
    """Import the object that `value` names. A value that is not a string is returned as it is."""
    if not isinstance(value, str):
        return value
    if value in table:
        return table[value]
    if ":" not in value:
        raise unknown_name(what, value, table)
    # `python /elsewhere/train.py` does not look for modules in the working directory.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    with explain_failure(f"importing the {what} {value} from the working directory or PYTHONPATH"):
        return pkgutil.resolve_name(value)
