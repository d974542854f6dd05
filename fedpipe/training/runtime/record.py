"""The entries of run.json that are known before training."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from fedpipe.data.federation import Federation
from fedpipe.store.digest import json_digest
from fedpipe.training.api.task import TalliedTask, Task
from fedpipe.training.runtime.definitions import Definitions
from fedpipe.training.runtime.identity import settings_of
from fedpipe.training.runtime.staleness import describe_parts
from fedpipe.user_code.recording import ImportRecorder
from fedpipe.version import __version__


def initial_record(
    fed: Federation, task: Task, resolved: Mapping[str, Any], cohorts: Sequence[np.ndarray] | None
) -> dict[str, Any]:
    digest = {"cohorts": json_digest([cohort.tolist() for cohort in cohorts])} if cohorts else {}
    libraries = {lib.__name__: str(lib.__version__) for lib in (torch, np, h5py)}
    of_data: dict[str, Any] = (
        {"task": fed.data.task} if fed.data.parts["train"].labels.ndim > 1 else {}
    )
    if (scale := fed.data.target_scale) and isinstance(task, TalliedTask):
        of_data["target_scale"] = asdict(scale)
    return {
        **of_data,
        "settings": {**resolved, **digest},
        "split_digest": fed.split.digest,
        "data_digest": fed.data.digest,
        "model_digest": None,
        "versions": {"python": platform.python_version(), "fedpipe": __version__, **libraries},
        "built_in": describe_parts({**resolved, "task": fed.data.task}),
    }


@contextmanager
def users_entries(
    objects: Mapping[str, Any], named: Sequence[Any], recorder: ImportRecorder, is_own_process: bool
) -> Iterator[dict[str, Any]]:
    """Yield the entries on the user's `objects`, and on the code that the flags have `named`.

    In a process of its own, a module's global values follow from files that `recorder` has seen.
    """
    with ExitStack() as during_run:
        entries: dict[str, Any] = {"objects": during_run.enter_context(settings_of(objects))}
        found = Definitions([*objects.values(), *named])
        if digests := during_run.enter_context(found.digests(with_values=not is_own_process)):
            recorder.record_already_imported(found.modules - {"__main__"})
            entries |= {"code": recorder.code, "definitions": digests}
        # Only a script can have given its objects the rounds other than through `settings`.
        entries["reads_rounds"] = found.names_rounds and not is_own_process
        yield entries


def results_folder(fed: Federation) -> list[Path]:
    """Return the folder that a build wrote the data to, if it did. Its files are no inputs."""
    return [fed.data.path.parents[1]] if "built_from" in fed.data.params else []
