"""Federated training. To follow one round, start at `Server.run_round` in `server/round.py`.

- runner.py: `run`, which sets up a run; loop.py: the loop over rounds
- server/: client sampling, averaging of updates, the server's optimizer, evaluation
- client/: the clients' local steps and per-client state
- algorithms/, models/, losses.py: the built-in ones; factories.py builds them from their names
- engines/: gradients for one client at a time, or for many under vmap; CUDA graphs
- distributed/: several ranks under torchrun
- runtime/: the run's folder, checkpoints, signals and device
- settings.py, flag_types.py: the flags of train.py
- batches.py: each client's batches; objective.py: loss and metrics from a model's scores
- parameters.py: a module as flat vectors

A stack is a group of clients that are trained together, with a leading client axis on each tensor.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedpipe.training.algorithms.base import Algorithm, Direction
    from fedpipe.training.factories import build_model
    from fedpipe.training.runner import Result, run

__all__ = ["Algorithm", "Direction", "Result", "build_model", "run"]

# Imported on first use, because the planner reads `settings` and must not wait for torch.
_MODULES = {
    "Algorithm": "algorithms.base",
    "Direction": "algorithms.base",
    "Result": "runner",
    "build_model": "factories",
    "run": "runner",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
