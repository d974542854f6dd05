"""Federated training: models, algorithms, engines and checkpoints."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedpipe.training.algorithms.base import Algorithm, Direction
    from fedpipe.training.factories import build_model
    from fedpipe.training.runner import Result, run

__all__ = ["Algorithm", "Direction", "Result", "build_model", "run"]

# Imported on first use: the planner reads `settings`, and must not pay for torch.
_HOMES = {
    "Algorithm": "algorithms.base",
    "Direction": "algorithms.base",
    "Result": "runner",
    "build_model": "factories",
    "run": "runner",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
