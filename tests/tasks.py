"""Small learnable datasets of every task with labels, with a column `Region` under `groups`."""

import json

import numpy as np

from fedpipe.store.data import Part, Pixels, write_data
from fedpipe.store.ragged import Ragged
from tests.partition.support import split_of

REGIONS = ["north", "south", "<b>$east$</b>"]


def write_task(folder, task, kind="features", outputs=2, val=0, info=None):
    """Write `folder/data.h5` with 240 training and 90 test rows, and return its parts.

    `kind` is features, images (1×16×20) or ids. A regression's targets have very different units.
    """
    rng = np.random.RandomState(0)
    sizes = {"train": 240, "test": 90} | ({"val": val} if val else {})
    parts = {name: _part(rng, task, kind, rows, outputs) for name, rows in sizes.items()}
    attributes = {"groups": json.dumps({"Region": REGIONS})}
    if task == "regression":
        targets = parts["train"].labels.astype(float)
        scale = {"mean": targets.mean(0).tolist(), "std": targets.std(0).tolist()}
        attributes["target_scale"] = json.dumps(scale)
    write_data(
        folder / "data.h5",
        parts,
        [f"y{k}" for k in range(outputs)],
        params={"dataset": "own"},
        info=info or {},
        task=task,
        row_attributes=attributes,
        pixels=Pixels([0.5], [0.3]) if kind == "images" else None,
        vocab=["<pad>", *(f"w{i}" for i in range(12))] if kind == "ids" else None,
    )
    return parts


def task_split(folder, task, kind="features", outputs=2, **keys):
    """Write such a dataset, and return the path of a split with unequal clients and `val` rows."""
    write_task(folder, task, kind, outputs)
    usual = {"partition": "dirichlet", "alpha": 1, "clients": 4, "val_ratio": 0.2}
    return split_of(folder, **usual | keys).path


def _part(rng, task, kind, rows, outputs):
    x = rng.normal(size=(rows, 6))
    signal = x[:, :outputs] + 0.3 * rng.normal(size=(rows, outputs))
    if task == "regression":
        labels = (signal * [2000, 0.01][:outputs] + [50_000, 3][:outputs]).astype(np.float32)
    elif task == "multilabel":
        labels = (signal > np.linspace(1, 0, outputs)).astype(np.uint8)
    else:
        labels = signal.argmax(1)
    groups = rng.randint(3, size=(rows, 1))
    if kind == "images":
        pixels = rng.randint(256, size=(rows, 1, 16, 20)).astype(np.uint8)
        return Part(labels, images=pixels, groups=groups)
    if kind == "ids":
        words = [row[: rng.randint(3, 7)] for row in 1 + 2 * np.arange(6) + (x > 0)]
        return Part(labels, text=(Ragged.from_lists(words),), groups=groups)
    return Part(labels, features=x.astype(np.float32), groups=groups)
