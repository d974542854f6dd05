"""Federated training. To follow one round, start at `Server.run_round` in `server/round.py`.

- runner.py: `run`, which sets up a run; loop.py: the loop over rounds
- server/: who trains when, averaging of updates, evaluation
- client/: the clients' local steps and per-client state
- algorithms/, parts/: the built-in methods, and the hooks that a user's own can override
- slots.py: which key names which part; combinations.py: which of them go together
- requirements.py: what settings need of the clients; private_inputs.py: and of a private run's data
- assembly.py: building a run's parts; chain.py: their hooks, in order; hook_checks.py: a user's
- models/, losses.py: the built-in ones; factories.py builds them from their names
- engines/: gradients for one client at a time, or for many under vmap; CUDA graphs
- distributed/: several ranks under torchrun
- runtime/: the run's folder and whether it is stale, checkpoints, signals and device
- settings.py, flag_types.py: the flags of train.py; resolve.py: completing and checking them
- batches.py: each client's batches; objective.py: loss and metrics from a model's scores
- metrics.py: F1, AUC and their like; long_texts.py: dividing a batch that would be all padding
- parameters.py: a module as flat vectors; layout.py: which of their elements are personal
- freezing.py: the key `freeze`, and holding frozen weights only once
- population.py: unseen clients and attackers; tensor_digest.py: hashes of tensors
- noise.py: seeded and secret noise; thread_generator.py: random bits for a model in any thread
- conformance.py: `check`, which tests a method on two ranks and across a kill

A stack is a group of clients that are trained together, with a leading client axis on each tensor.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedpipe.training.algorithms.base import Algorithm, Direction
    from fedpipe.training.conformance import check
    from fedpipe.training.factories import build_model
    from fedpipe.training.parts.aggregators import Aggregator
    from fedpipe.training.parts.attacks import Attack
    from fedpipe.training.parts.base import Part
    from fedpipe.training.parts.compression import Compressor
    from fedpipe.training.parts.local_optimizers import LocalOptimizer
    from fedpipe.training.parts.sampling import Sampler
    from fedpipe.training.parts.server_optimizers import ServerOptimizer
    from fedpipe.training.runner import Result, run
    from fedpipe.training.runtime.outcome import load_personal_model

__all__ = [
    "Aggregator",
    "Algorithm",
    "Attack",
    "Compressor",
    "Direction",
    "LocalOptimizer",
    "Part",
    "Result",
    "Sampler",
    "ServerOptimizer",
    "build_model",
    "check",
    "load_personal_model",
    "run",
]

# Imported on first use, because the planner reads `settings` and must not wait for torch.
_MODULES = {
    "Aggregator": "parts.aggregators",
    "Algorithm": "algorithms.base",
    "Attack": "parts.attacks",
    "Compressor": "parts.compression",
    "Direction": "algorithms.base",
    "LocalOptimizer": "parts.local_optimizers",
    "Part": "parts.base",
    "Result": "runner",
    "Sampler": "parts.sampling",
    "ServerOptimizer": "parts.server_optimizers",
    "build_model": "factories",
    "check": "conformance",
    "load_personal_model": "runtime.outcome",
    "run": "runner",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
