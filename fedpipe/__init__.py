"""Reproducible client splits and fast federated training."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedpipe.errors import FedpipeError

if TYPE_CHECKING:
    from fedpipe.data.batch.access import batch_get, batch_set
    from fedpipe.data.federation import DataSpec, Federation, load
    from fedpipe.data.loaders.client import MultiClientLoader
    from fedpipe.data.sampling.indexer import BatchIndexer
    from fedpipe.pipeline.local import build_splits

__version__ = "0.1.0"
__all__ = [
    "BatchIndexer",
    "DataSpec",
    "Federation",
    "FedpipeError",
    "MultiClientLoader",
    "batch_get",
    "batch_set",
    "build_splits",
    "load",
]

# Imported on first use: torch takes seconds, and most jobs of the workflow never need it.
_HOMES = {
    "BatchIndexer": "data.sampling.indexer",
    "DataSpec": "data.federation",
    "Federation": "data.federation",
    "MultiClientLoader": "data.loaders.client",
    "batch_get": "data.batch.access",
    "batch_set": "data.batch.access",
    "build_splits": "pipeline.local",
    "load": "data.federation",
}
_MODULES = ("compat", "partition", "text", "training")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"fedpipe.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"fedpipe.{name}")
    raise AttributeError(f"module 'fedpipe' has no attribute {name!r}")
