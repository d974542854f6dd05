"""Whether a stored run would come out otherwise today, as a built-in part of it has changed.

Under one version of fedpipe, another hash is an edit in a checkout. Between versions files change
for many reasons, and only a part's results version says that its numbers did. Imports no torch.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from fedpipe.pretrained.names import is_pretrained
from fedpipe.store.run import RunFolder
from fedpipe.store.split import SplitFile
from fedpipe.training.methods import LR_SCHEDULES
from fedpipe.training.methods.algorithms import ALGORITHMS
from fedpipe.training.models import MODELS
from fedpipe.training.runtime.upgrade import correction
from fedpipe.training.settings.combinations import has_aggregator
from fedpipe.training.settings.slots import SLOTS
from fedpipe.training.tasks import LOSSES, TASKS
from fedpipe.version import __version__

# Raise a part's entry, such as "algorithm scaffold", in the release that changes its numbers.
# A part without an entry is at version 1.
RESULTS_VERSIONS: dict[str, int] = {}

_TABLES: dict[str, Any] = {"model": MODELS, "loss": LOSSES, "lr_schedule": LR_SCHEDULES}
_TABLES |= {slot: built_in for slot, (built_in, _) in SLOTS.items()} | {"task": TASKS}
_SWITCHES = {
    "dp_clip": "methods.privacy",
    "buffer": "methods.aggregators",
    "personal": "methods.personal",
}
_IMPORT = re.compile(rb"from fedpipe\.training\.([\w.]+) import (\w+)")
_TRAINING = Path(__file__).parents[1]
# Read now, when the code is imported, as the files may be edited while this process lives.
_SOURCES = {
    ".".join(file.relative_to(_TRAINING).with_suffix("").parts): file.read_bytes()
    for pattern in ("api/*.py", "methods/**/*.py", "models/**/*.py", "tasks/*.py")
    for file in _TRAINING.glob(pattern)
    if file.stem != "__init__"  # the tables, in which a new part is no edit of the others
}


def describe_parts(settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the entry `built_in` of run.json. The `task` of `settings` is the dataset's."""
    return {
        part: {"sha256": _sha256(module), "results_version": RESULTS_VERSIONS.get(part, 1)}
        for part, module in _named_parts(settings)
    }


def changed_part(record: Mapping[str, Any]) -> str | None:
    """Say which built-in part would no longer give the numbers of the run with this run.json."""
    recorded = record.get("built_in", {})
    is_same_release = record["versions"]["fedpipe"] == __version__
    task = next((name for name in TASKS if f"task {name}" in recorded), None)
    for part, module in _named_parts(record["settings"] | {"task": task}):
        then = recorded.get(part, {})
        if then.get("results_version", 1) != RESULTS_VERSIONS.get(part, 1):
            return f"the {part} was corrected"
        if is_same_release and then and then["sha256"] != _sha256(module):
            return f"the built-in {part} was edited"
    return None


def _named_parts(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each part's name, and its module below `fedpipe.training`."""
    for key in _TABLES:
        if (part := _part(key, settings.get(key))) and (
            key != "aggregator" or has_aggregator(settings)
        ):
            yield part
    yield from filter(None, (_part("model", name) for name in settings.get("client_models") or ()))
    if is_pretrained(settings["model"]):
        yield "pretrained model", "models.pretrained.factory"
    yield from ((key, module) for key, module in _SWITCHES.items() if settings.get(key))


@cache
def _part(key: str, name: str | None) -> tuple[str, str] | None:
    if name not in (table := _TABLES[key]):
        return None
    return f"{key} {name}", table.module_of(name).removeprefix("fedpipe.training.")


@cache
def _sha256(module: str) -> str:
    """Hash the module with those that it imports from among the parts, such as its base class's."""
    found, pending = set(), [module]
    while pending:
        if (name := pending.pop()) in _SOURCES and name not in found:
            found.add(name)
            for package, first in _IMPORT.findall(_SOURCES[name]):
                pending += package.decode(), f"{package.decode()}.{first.decode()}"
    return sha256(b"".join(_SOURCES[name] for name in sorted(found))).hexdigest()


def changed_built_ins(
    run: RunFolder, record: Mapping[str, Any], split: Callable[[], SplitFile]
) -> str | None:
    """Say how fedpipe's own code has changed since it made the run with this `record`."""
    return changed_part(record) or correction(run, record, split)


def reads_rounds(record: Mapping[str, Any]) -> bool:
    """Return whether the run's rounds may depend on their number, so that it cannot be extended."""
    return record.get("reads_rounds", record["settings"]["algorithm"] not in ALGORITHMS)
