"""Federated training. To follow one round, start at `Algorithm.run_round` in `api/algorithm.py`.

Each package imports only those below it:

- runtime/: `run` and `check`, the loop over rounds, and the run's folder
- executor/: stacks, engines, ranks and evaluation, and the one channel from clients to the server
- settings/: the flags of train.py, and which of them go together
- methods/, tasks/, models/: the built-in ones, written as a user's are
- api/: `Algorithm`, `Part` and `Task`, and what they are handed

A stack is a group of clients that are trained together, with a leading client axis on each tensor.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedpipe.training.api.algorithm import Algorithm, Direction
    from fedpipe.training.api.clients import Client, Stack, Step
    from fedpipe.training.api.part import Part
    from fedpipe.training.api.round import Round
    from fedpipe.training.api.task import Task
    from fedpipe.training.methods.aggregators import Aggregator
    from fedpipe.training.methods.attacks import Attack
    from fedpipe.training.methods.compression import Compressor
    from fedpipe.training.methods.local_optimizers import LocalOptimizer
    from fedpipe.training.methods.sampling import Sampler
    from fedpipe.training.methods.server_optimizers import ServerOptimizer
    from fedpipe.training.runtime.conformance import check
    from fedpipe.training.runtime.factories import build_model
    from fedpipe.training.runtime.outcome import load_personal_model
    from fedpipe.training.runtime.runner import Result, run
    from fedpipe.training.tasks.labelled import Classification, MultiLabel, Regression
    from fedpipe.training.tasks.language import LanguageModel
    from fedpipe.training.tasks.segmentation import Segmentation
    from fedpipe.training.tasks.survival import Survival

__all__ = [
    "Aggregator",
    "Algorithm",
    "Attack",
    "Classification",
    "Client",
    "Compressor",
    "Direction",
    "LanguageModel",
    "LocalOptimizer",
    "MultiLabel",
    "Part",
    "Regression",
    "Result",
    "Round",
    "Sampler",
    "Segmentation",
    "ServerOptimizer",
    "Stack",
    "Step",
    "Survival",
    "Task",
    "build_model",
    "check",
    "load_personal_model",
    "run",
]

# Imported on first use, because the planner reads `settings` and must not wait for torch.
_MODULES = {
    "Aggregator": "methods.aggregators",
    "Algorithm": "api.algorithm",
    "Attack": "methods.attacks",
    "Classification": "tasks.labelled",
    "Client": "api.clients",
    "Compressor": "methods.compression",
    "Direction": "api.algorithm",
    "LanguageModel": "tasks.language",
    "LocalOptimizer": "methods.local_optimizers",
    "MultiLabel": "tasks.labelled",
    "Part": "api.part",
    "Regression": "tasks.labelled",
    "Result": "runtime.runner",
    "Round": "api.round",
    "Sampler": "methods.sampling",
    "Segmentation": "tasks.segmentation",
    "ServerOptimizer": "methods.server_optimizers",
    "Stack": "api.clients",
    "Step": "api.clients",
    "Survival": "tasks.survival",
    "Task": "api.task",
    "build_model": "runtime.factories",
    "check": "runtime.conformance",
    "load_personal_model": "runtime.outcome",
    "run": "runtime.runner",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
