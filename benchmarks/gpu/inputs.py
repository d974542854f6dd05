"""Small random datasets of every kind that a built-in model takes."""

from pathlib import Path
from typing import Any

import numpy as np

import fedpipe
from fedpipe.store.data import Framing, Part, Pixels, write_data
from fedpipe.store.ragged import Ragged
from fedpipe.store.split import write_split

# Unequal, so that steps have short batches and clients that have finished.
SIZES = 24, 24, 13
_TEST_ROWS, _SERVER_ROWS, _CLASSES, _WORDS = 8, 6, 4, 50


def federation(folder: Path, kind: str) -> fedpipe.Federation:
    """Return a dataset of `kind`, a key of `extras` below. Only `pairs` has word vectors."""
    split = folder / kind / "seed-0.h5"
    if not split.exists():
        _write(split, kind)
    return fedpipe.load(split)


def _write(split: Path, kind: str) -> None:
    rng, rows = np.random.default_rng(0), sum(SIZES) + _SERVER_ROWS * (kind == "features")
    parts = {"train": _part(rng, kind, rows), "test": _part(rng, kind, _TEST_ROWS)}
    vocab = ["<pad>", "</s>", *map(str, range(2, _WORDS))]
    vectors = rng.normal(size=(_WORDS, 16)) * (np.arange(_WORDS) > 0)[:, None]
    extras: dict[str, dict[str, Any]] = {
        "images": {"pixels": Pixels([0.5] * 3, [0.25] * 3, flip=True, crop_padding=2)},
        "features": {},
        "binary": {},
        "survival": {"task": "survival"},
        "pairs": {"vocab": vocab, "embeddings": vectors},
        "ids": {"vocab": vocab},
        "windows": {"vocab": vocab, "framing": Framing(fixed_length=12)},
        "stream": {"vocab": vocab, "task": "language_model", "framing": Framing("end")},
    }
    extras["masks"] = extras["images"] | {"task": "segmentation"}
    classes = list(map(str, range({"stream": 0, "binary": 2, "survival": 2}.get(kind, _CLASSES))))
    digest = write_data(
        split.with_name("data.h5"), parts, classes, params={}, info={}, **extras[kind]
    )
    write_split(
        split,
        train=Ragged.from_sizes(rng.permutation(sum(SIZES)), np.array(SIZES)),
        test=Ragged.from_lists(np.array_split(np.arange(_TEST_ROWS), len(SIZES))),
        val=np.empty(0, np.int64),
        val_part="train",
        server=np.arange(sum(SIZES), rows),
        data_digest=digest,
        params={},
        info={},
    )


def _part(rng: np.random.Generator, kind: str, rows: int) -> Part:
    def sentences() -> Ragged:
        sizes = rng.integers(2, 12, rows)
        return Ragged.from_sizes(rng.integers(2, _WORDS, sizes.sum()), sizes)

    labels = rng.integers(_CLASSES, size=rows)
    if kind == "masks":
        labels = rng.integers(_CLASSES, size=(rows, 16, 16))
    elif kind == "survival":
        labels = np.column_stack([rng.integers(9, size=rows), labels > 0]).astype(np.float32)
    if kind in ("images", "masks"):
        return Part(labels, images=rng.integers(256, size=(rows, 3, 16, 16), dtype=np.uint8))
    if kind in ("features", "binary", "survival"):
        return Part(
            labels % 2 if kind == "binary" else labels, features=rng.normal(size=(rows, 32))
        )
    if kind == "stream":
        text = sentences()
        text.values[text.offsets[1:] - 1] = 1  # </s>
        return Part(labels[:0], text=(text,))
    return Part(labels, text=(sentences(), sentences()) if kind == "pairs" else (sentences(),))
