"""The warnings that a build's datasets have kept."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from fedpipe.errors import FedpipeError
from fedpipe.store.data import DataFile


def data_warnings(outputs: Iterable[Path]) -> Iterator[tuple[Path, str]]:
    """Yield the path of each data.h5 among the `outputs` with each of its warnings."""
    for path in (path for path in outputs if path.name == "data.h5"):
        with suppress(FedpipeError):  # it has not been built
            yield from ((path, text) for text in DataFile(path).warnings)
