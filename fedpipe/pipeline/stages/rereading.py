"""Whether an artifact from before a correction of the readers was misread.

Its record cannot tell, so its source is read once more, and the digests are compared.
"""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from itertools import chain
from pathlib import Path

from fedpipe.errors import FedpipeError
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.origin import Origin
from fedpipe.sources.download.hub import HubFetcher
from fedpipe.sources.download.named_files import named_files_changed
from fedpipe.sources.download.receipt import Receipt
from fedpipe.sources.hub_location import HubLocation, on_hub
from fedpipe.store.artifact import Artifact
from fedpipe.store.atomic import explain_write_errors, read_json, write_json

# Raise it when a correction may change what a source is read as, or refuse it.
READING = 2

_MISREAD = "its source is now read in another way"
# Past this, reading is a job's work and not the planner's, and so the artifact is simply rebuilt.
_MAX_PLANNED_BYTES = 1 << 30
_UNCHANGED_FORMATS = "idx", "cifar10", "cifar100", "snli", "sent140"
_ROLES = "data", "vectors", "encoder", "tokenizer"
_may_write = ContextVar("may_write", default=True)


@contextmanager
def leaving_no_notes() -> Iterator[None]:
    """Write nothing beside the artifacts within the block, as a dry run must not."""
    token = _may_write.set(False)
    try:
        yield
    finally:
        _may_write.reset(token)


def read_otherwise(run: Callable[[Job], None], job: Job, origin: Origin) -> str | None:
    """Say why `run`, the job's stage, would now give other contents from the same source."""
    if named_files_changed(job.output, origin.info):
        return "the images that its table names, or its masks, changed"
    if origin.info.get("reading") == READING:
        return None
    sources = origin.info.get("sources", ())
    is_pinned = job.stage in ("convert", "tokenize") and all(one["pinned"] for one in sources)
    if is_pinned and job.params["base"] and job.params["format"] in _UNCHANGED_FORMATS:
        return None
    # Without any of the dataset's files, such as its vectors, it could not be built to the end.
    folder = next(path for path in job.output.parents if (path / "sources").is_dir())
    receipts = (folder / "sources" / f"{role}.json" for role in _ROLES)
    if any(Receipt.read(path).missing() for path in receipts if path.exists()):
        return None
    # A rebuild of an encoder's inputs would encode them all again.
    if job.stage != "batch_inputs" and sum(one["bytes"] for one in sources) > _MAX_PLANNED_BYTES:
        return "its source may have been misread"
    note, key = job.output.with_suffix(".reread.json"), f"{READING} {origin.digest}"
    with suppress(FedpipeError, OSError, KeyError):
        return read_json(note)[key]
    if not os.access(job.output.parent, os.W_OK):
        return None
    reason = _compare(run, job, origin)
    if _may_write.get():
        write_json(note, {key: reason})
    return reason


def chosen_otherwise(receipt: Receipt) -> bool:
    """Return whether the files of a cached repository would now make other splits or rows."""
    params, commit = receipt.params, receipt.commit
    if params.get("wanted", "files") == "files" or not commit or receipt.missing():
        return False
    fetcher, chosen = HubFetcher(params["subset"], params["wanted"], offline=True), set()
    for part, location in ((part, one) for part, own in params["source"].items() for one in own):
        if not on_hub(location) or " " in commit:
            return False
        try:
            snapshot = fetcher.snapshot(
                place := replace(HubLocation.parse(location), revision=commit)
            )
        except FedpipeError:  # its listing is no longer in the cache
            return False
        try:
            splits = fetcher.tables(snapshot, place, part)
        except FedpipeError:
            return True
        tables = [*chain(*splits.values())]
        if params["wanted"] == "images" and snapshot.has_only_some_images(tables):
            return True
        chosen |= {(name, snapshot.folder / file) for name in splits for file in splits[name]}
    return chosen != {(name, path) for name, paths in receipt.paths.items() for path in paths}


def _compare(run: Callable[[Job], None], job: Job, origin: Origin) -> str | None:
    beside = job.output.parent if _may_write.get() else None  # /tmp may be small
    silenced = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=beside) as folder:
            with explain_write_errors(output := Path(folder, job.output.name)):
                run(replace(job, output=output))
            return None if Artifact(output).digest == origin.digest else _MISREAD
    except FedpipeError:
        return _MISREAD
    finally:
        logging.disable(silenced)
