"""Starting a run from the checkpoint of a run that differs only in having fewer rounds."""

from pathlib import Path

from fedpipe.store.atomic import write_json
from fedpipe.store.run import RECORD, RunFolder
from fedpipe.training.runtime.checkpoint import read_checkpoint, write_checkpoint


def copy_checkpoint(shorter: Path, longer: Path) -> int:
    """Copy the checkpoint of the run `shorter` to `longer`. Return its round, or 0 if none."""
    found, _ = read_checkpoint(shorter)
    if found is None:
        return 0
    # run.json is read second, so that it covers the checkpoint even if that run is still going.
    record = RunFolder(shorter).record()
    write_json(longer / RECORD, record | {"status": "running", "model_digest": None})
    write_checkpoint(longer, found)
    return len(found.metrics)
