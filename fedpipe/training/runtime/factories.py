"""Building a run's model, task and schedule from built-in names, import paths or objects."""

import inspect
import math
import pkgutil
import sys
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import Tensor, nn

from fedpipe.data.batch.gather import Gatherer
from fedpipe.data.federation import DataSpec, Federation
from fedpipe.errors import FedpipeError, error_context, nearest_name, unknown_name
from fedpipe.pretrained.names import is_pretrained, parse_model_name
from fedpipe.randomness import derive_seed
from fedpipe.store.data import LABELLED_TASKS
from fedpipe.training.api.part import overrides
from fedpipe.training.api.task import TalliedTask, Task
from fedpipe.training.executor.long_texts import divide
from fedpipe.training.executor.objective import Objective, objective_of
from fedpipe.training.executor.population import SplitPopulation
from fedpipe.training.executor.user_errors import explain_failure, mistake, refuse_misspelt_hooks
from fedpipe.training.methods import LR_SCHEDULES
from fedpipe.training.models import MODELS
from fedpipe.training.models.convolutional import MIN_SIDE
from fedpipe.training.models.dense import Standardize
from fedpipe.training.models.freezing import freeze, share_frozen
from fedpipe.training.models.generators import seed_generators
from fedpipe.training.models.parameters import clone, preserve_values, trainable
from fedpipe.training.models.pretrained.factory import PretrainedFactory
from fedpipe.training.models.several import ClientModels
from fedpipe.training.runtime.private_inputs import refuse_private_statistics
from fedpipe.training.settings.flags import Settings
from fedpipe.training.settings.slots import refuse_unknown_arguments
from fedpipe.training.tasks import LOSSES, TASKS

# `Standardize` layers are fitted on up to this many training rows, in batches of this size.
_STANDARDIZE_ROWS, _STANDARDIZE_BATCH = 8192, 256


def default_model(spec: DataSpec) -> str:
    if spec.task in TASKS and (model := TASKS[spec.task]().default_settings(spec).get("model")):
        return model
    if spec.kind == "text":
        return "lstm" if spec.windows else "bow"
    return "lenet" if spec.kind == "images" and min(spec.shape[1:]) >= MIN_SIDE else "mlp"


def build_model(
    spec: DataSpec,
    model: str | Callable[..., nn.Module] | list[Any] | None = None,
    /,
    **model_args: Any,
) -> nn.Module:
    """Return a new module, as `--model` and `--model-args` build it. model.pt loads into it.

    A pretrained model also takes the run's `lora_rank`, `lora_alpha` and `lora_targets`. A list
    stands for `client_models`.
    """
    if isinstance(model, list):
        return ClientModels(build_model(spec, one, **model_args) for one in model)
    model = model or default_model(spec)
    if is_pretrained(model):
        model = PretrainedFactory.locate(parse_model_name(model), spec)
    function = resolve("model", model, MODELS)
    with explain_failure(f"building the model {name_of(model)}", function):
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
        task = objective.task
        with explain_failure(f"`num_outputs` of {type(task).__name__}", task.num_outputs):
            spec = task.model_spec(fed.spec)
        if not isinstance(spec.num_classes, int | np.integer):
            raise mistake(objective.task, "num_outputs", "`num_outputs` must return an integer.")
        spec = replace(spec, pixels=None) if settings.no_normalize else spec
        module = build_model(spec, model, **settings.model_args or {}).to(device)
    if settings.dp_clip:
        refuse_private_statistics(fed, module, objective.task, settings)
    freeze(module, settings.freeze or ())
    rows = SplitPopulation(fed, settings).rows.values
    if not len(rows):
        raise FedpipeError(f"the clients of {fed.split.path} have no rows to train on.")
    gather = fed.gatherer("train", device, resident=False, standardize=objective.standardizes)
    data, target = gather(np.resize(rows[:2], 2))
    frozen_layers = [layer for layer in module.modules() if module.training > layer.training]
    renormed = [layer.weight for layer in module.modules() if _has_max_norm(layer)]
    # This call also gives lazy layers their weights.
    with explain_failure("calling the model"), torch.no_grad(), preserve_values(renormed):
        objective.check(module.eval()(data), target)
    if not trainable(module):
        raise FedpipeError("the model has no parameters that require a gradient. Unfreeze some.")
    scales_inputs = settings.normalize_by == "all" and not settings.no_normalize
    for layer in module.modules():
        if isinstance(layer, Standardize) and scales_inputs:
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


def task_for(fed: Federation, own: Task | None) -> Task:
    """Return the run's task, which is the data's unless the user has their `own`."""
    if (kind := fed.data.task) not in TASKS:
        raise FedpipeError(
            f"{fed.data.path} holds {kind} data, and training takes only {', '.join(TASKS)}. Use "
            "its loaders in a loop of your own."
        )
    task = own or TASKS[kind]()
    if kind not in (task.data_tasks or LABELLED_TASKS):
        raise FedpipeError(
            f"`task` {type(task).__name__} does not fit data whose task is {kind}. Derive it from "
            f"fedpipe.training.{TASKS[kind].__name__}{', or Task' * (kind in LABELLED_TASKS)}."
        )
    if not overrides(task, Task, "loss"):
        raise mistake(task, "loss", f"{type(task).__name__} must define `loss(scores, targets)`.")
    if isinstance(task.minimize, str):
        task.minimize = (task.minimize,)
    if own:
        refuse_misspelt_hooks(own)
    task.spec = fed.spec
    return task


def takes_loss(task: Task) -> TypeGuard[TalliedTask]:
    """Return whether the key `loss` applies, which it does not beside a `loss` of the task's."""
    return isinstance(task, TalliedTask) and not overrides(task, TalliedTask, "loss")


def build_objective(task: Task, loss: Any, device: torch.device) -> Objective:
    if loss is not None and not takes_loss(task):
        raise FedpipeError(f"`loss` has no effect, as {type(task).__name__} has its own.")
    if isinstance(task, TalliedTask):
        if isinstance(loss, str) and loss in LOSSES and loss not in task.losses:
            raise FedpipeError(
                f"`loss` {loss} does not fit the task {task.spec.task}, which takes "
                f"{' or '.join(task.losses)}, or a loss of your own. Leave it out."
            )
        loss = resolve("loss", task.losses[0] if loss is None else loss, LOSSES)
        with explain_failure("building the loss"):
            loss = loss() if isinstance(loss, type) else loss
        task.criterion = clone(loss).to(device) if isinstance(loss, nn.Module) else loss
    return objective_of(task)


def learning_rates(settings: Settings, schedule: Any) -> Callable[[int], float]:
    """Return the function from a round's number to its rate. `schedule` is checked for all."""
    function, rounds = resolve("lr_schedule", schedule, LR_SCHEDULES), settings.rounds
    for number in range(1, rounds + 1) if schedule not in LR_SCHEDULES else ():
        with explain_failure(f"`lr_schedule` in round {number}", function):
            factor = function(number, rounds)
        if not isinstance(factor, Real) or not 0 <= float(factor) < math.inf:
            raise FedpipeError(
                f"`lr_schedule` {name_of(schedule)} must return a factor of 0 or more on `lr`, and "
                f"gives {factor!r} in round {number}."
            )

    def lr_in(number: int) -> float:
        lr = settings.lr * settings.decay ** bisect_left(settings.milestones or [], number)
        return lr * float(function(max(1, number), rounds))

    return lr_in


def name_of(component: Any) -> str:
    """Return the name that run.json records for a model, loss or part."""
    if isinstance(component, str):
        return component
    if isinstance(component, PretrainedFactory):
        return component.folder.name
    named = component if hasattr(component, "__qualname__") else type(component)
    return f"{named.__module__}:{named.__qualname__}".replace("<", "").replace(">", "")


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
        module, _, name = value.partition(":")
        names = [one for one in dir(pkgutil.resolve_name(f"{module}:")) if one[0] != "_"]
        try:
            return pkgutil.resolve_name(value)
        except AttributeError as error:
            if nearest := nearest_name(name, names):
                raise AttributeError(f"{error}. Did you mean {nearest!r}?") from None
            raise
