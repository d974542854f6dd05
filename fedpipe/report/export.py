"""A split for other tools: its row numbers as JSON, or its rows as LEAF's JSON."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.store.atomic import atomic_path, explain_write_errors
from fedpipe.store.data import DataFile, Part
from fedpipe.store.ragged import Ragged
from fedpipe.store.split import SplitFile

_log = logging.getLogger(__name__)

# Turns row numbers into the items of a JSON list, with commas between them.
_Spelling = Callable[[np.ndarray], bytes]

# A name of our own, so that an export replaces nothing but an earlier export.
_LEAF_FILE = "fedpipe.json"
_FEMNIST = 1, 28, 28
_ROWS_AT_ONCE = 256


def export(path: str | Path, out: str | Path, format: str = "json") -> None:
    """Write the split at `path` to `out`: a file for `json`, a folder for `leaf`."""
    writers = {"json": _write_indices, "leaf": _write_leaf}
    if format not in writers:
        raise unknown_name("export format", format, writers)
    if Path(out).suffix == ".h5":
        raise FedpipeError(f"{out} is the name of an HDF5 file. Export under another name.")
    writers[format](SplitFile(path), Path(out))


def _write_indices(split: SplitFile, out: Path) -> None:
    if out.is_dir():
        raise FedpipeError(f"{out} is a folder. Name a file, such as {out / 'split.json'}.")
    if split.noise:
        _log.warning("The row numbers do not carry this split's `feature_noise`.")
    about = {
        "params": split.settings,
        "digest": split.digest,
        "data_digest": split.data_digest,
        "val_part": split.val_part,
        "val": split.val.tolist(),
    }
    lists = [
        (name, _list(_json(rows.tolist()) for rows in held))
        for name, held in (("train", split.train), ("test", split.test))
    ]
    _write(out, _object([*_fields(about), *lists]))


def _write_leaf(split: SplitFile, out: Path) -> None:
    data = split.open_data()
    if data.task != "classification":
        raise FedpipeError(
            f"LEAF's JSON needs a label for each row, and {data.path} has none. "
            "The format `json` exports the row numbers."
        )
    if split.noise:
        raise FedpipeError(
            f"{split.path} has `feature_noise`, which only fedpipe's loaders add. Export the split "
            "that is built without it: the clients' rows are the same."
        )
    # Padded, so that the names sort as the clients are numbered.
    digits = len(str(len(split.train) - 1))
    names = [f"client_{client:0{digits}}" for client in range(len(split.train))]
    _write(out / "train" / _LEAF_FILE, _leaf(data, "train", names, split.train))
    _write(out / "test" / _LEAF_FILE, _leaf(data, "test", names, split.test))
    val = out / "val" / _LEAF_FILE
    if len(split.val):
        _write(val, _leaf(data, split.val_part, ["val"], Ragged.from_lists([split.val])))
    else:
        with explain_write_errors(val):
            val.unlink(missing_ok=True)


def _leaf(data: DataFile, part_name: str, names: list[str], held: Ragged) -> Iterator[bytes]:
    part = data.parts[part_name]
    spell = _spelling(data, part)

    def user(rows: np.ndarray) -> Iterator[bytes]:
        blocks = (rows[at : at + _ROWS_AT_ONCE] for at in range(0, len(rows), _ROWS_AT_ONCE))
        y = [_json(part.labels[rows].tolist())]
        return _object([("x", _list(map(spell, blocks))), ("y", y)])

    about = {"users": names, "num_samples": held.sizes.tolist(), "classes": data.classes}
    users = _object(zip(names, map(user, held), strict=True))
    return _object([*_fields(about), ("user_data", users)])


def _spelling(data: DataFile, part: Part) -> _Spelling:
    if part.images is not None:
        return _pixels(part.images)
    if (features := part.features) is not None:
        return lambda rows: _json(features[rows].tolist())[1:-1]
    return _texts(data, part)


def _pixels(images: np.ndarray) -> _Spelling:
    """Numbers on 0..1. Three decimals tell 256 levels apart, and one width lets us fill a form."""
    shape = images.shape[1:]
    written = (images[0].size,) if shape == _FEMNIST else shape[1:] if shape[0] == 1 else shape
    form = np.frombuffer(_json(np.full(written, 0.125).tolist()) + b",", np.uint8)
    blanks = ~np.isin(form, list(b"[],"))
    levels = np.array([f"{level / 255:.3f}" for level in range(256)], "S5")

    def spell(rows: np.ndarray) -> bytes:
        filled = np.tile(form, (len(rows), 1))
        filled[:, blanks] = levels[images[rows].reshape(len(rows), -1)].view(np.uint8)
        return filled.tobytes()[:-1]

    return spell


def _texts(data: DataFile, part: Part) -> _Spelling:
    """The words that were kept, without the marks that building put around them."""
    body = {"none": slice(None), "end": slice(-1), "both": slice(1, -1)}[data.framing.marks]
    words = [np.array(data.vocabulary(field).itos, object) for field in range(len(part.text))]

    def spell(rows: np.ndarray) -> bytes:
        fields = [
            [" ".join(itos[ids[body]]) for ids in text.take(rows)]
            for itos, text in zip(words, part.text, strict=True)
        ]
        return _json(fields[0] if len(fields) == 1 else list(zip(*fields, strict=True)))[1:-1]

    return spell


def _json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _fields(values: dict[str, Any]) -> list[tuple[str, Iterable[bytes]]]:
    return [(key, [_json(value)]) for key, value in values.items()]


def _list(items: Iterable[bytes]) -> Iterator[bytes]:
    yield b"["
    for at, item in enumerate(items):
        yield b"," + item if at else item
    yield b"]"


def _object(fields: Iterable[tuple[str, Iterable[bytes]]]) -> Iterator[bytes]:
    """A JSON object in pieces, since a dataset's rows are far larger as text than they are here."""
    yield b"{"
    for at, (key, pieces) in enumerate(fields):
        yield b",\n" * (at > 0) + _json(key) + b":"
        yield from pieces
    yield b"}"


def _write(path: Path, pieces: Iterable[bytes]) -> None:
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        file.writelines(chain(pieces, [b"\n"]))
