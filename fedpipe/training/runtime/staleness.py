"""Whether a stored run would come out otherwise today, for a build and for `run` alike."""

from collections.abc import Callable, Mapping
from typing import Any

from fedpipe.store.run import RunFolder
from fedpipe.store.split import SplitFile
from fedpipe.training.algorithms import ALGORITHMS
from fedpipe.training.runtime.built_in_code import changed_part
from fedpipe.training.runtime.upgrade import correction


def changed_built_ins(
    run: RunFolder, record: Mapping[str, Any], split: Callable[[], SplitFile]
) -> str | None:
    """Say how fedpipe's own code has changed since it made the run with this `record`."""
    return changed_part(record) or correction(run, record, split)


def reads_rounds(record: Mapping[str, Any]) -> bool:
    """Return whether the run's rounds may depend on their number, so that it cannot be extended."""
    return record.get("reads_rounds", record["settings"]["algorithm"] not in ALGORITHMS)
