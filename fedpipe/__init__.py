"""Reproducible client splits and fast federated training.

    fed = fedpipe.load("results", dataset="MNIST", heterogeneity=0.5, seed=0)
    loader = fed.train_loader(batch_size=64)
    loader.set_clients([3], round=1)
    x, y = loader.next()

The packages, from raw files to results:

- sources: downloads raw files and reads their formats
- text: tokenizers, vocabularies and word vectors
- partition: assigns a dataset's rows to clients
- store: the files on disk, such as data.h5 and seed-N.h5
- data: datasets and loaders over a split
- training: the clients' local steps and the server's rounds
- report: tables and plots of finished runs
- pipeline: plans and runs the jobs that a config asks for
- cli: the `fedpipe` command
- compat, flower: adapters for EPISODE++'s `data_loader.py` and for Flower Datasets
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedpipe.errors import FedpipeError
from fedpipe.version import __version__ as __version__

if TYPE_CHECKING:
    from fedpipe.data.batch.access import batch_get, batch_set
    from fedpipe.data.federation import DataSpec, Federation, load
    from fedpipe.data.loaders.client import MultiClientLoader
    from fedpipe.data.sampling.indexer import BatchIndexer
    from fedpipe.pipeline.local import build_splits
    from fedpipe.report.results import results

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
    "results",
]

# Imported on first use: torch takes seconds, and most jobs of the workflow never need it.
_MODULE_OF_NAME = {
    "BatchIndexer": "data.sampling.indexer",
    "DataSpec": "data.federation",
    "Federation": "data.federation",
    "MultiClientLoader": "data.loaders.client",
    "batch_get": "data.batch.access",
    "batch_set": "data.batch.access",
    "build_splits": "pipeline.local",
    "load": "data.federation",
    "results": "report.results",
}
_SUBPACKAGES = ("compat", "partition", "text", "training")


def __getattr__(name: str) -> Any:
    if name in _MODULE_OF_NAME:
        return getattr(import_module(f"fedpipe.{_MODULE_OF_NAME[name]}"), name)
    if name in _SUBPACKAGES:
        return import_module(f"fedpipe.{name}")
    raise AttributeError(f"module 'fedpipe' has no attribute {name!r}")
