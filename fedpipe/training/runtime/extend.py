"""Beginning a run where one with fewer rounds stopped."""

from pathlib import Path

from fedpipe.store.atomic import write_json
from fedpipe.store.run import RECORD, RunFolder
from fedpipe.training.loop import UNSCORED
from fedpipe.training.runtime.checkpoint import Checkpoint, read_checkpoint, write_checkpoint


def copy_checkpoint(shorter: Path, longer: Path) -> int:
    """Gives `longer` a copy of the other's checkpoint to resume from. Returns its round, or 0."""
    found, _ = read_checkpoint(shorter)
    if found is None:
        return 0
    # Read second, so that it covers the checkpoint even if the shorter run is still going.
    record = RunFolder(shorter).record()
    *lines, last = found.metrics
    if last["round"] % record["settings"]["eval_every"]:  # it was scored only for being the last
        last = {key: last[key] for key in UNSCORED}
    write_json(longer / RECORD, record | {"status": "running", "model_digest": None})
    write_checkpoint(longer, Checkpoint([*lines, last], found.tensors))
    return last["round"]
