"""Exporting a split for other tools: its row numbers as JSON, or its rows as LEAF's JSON."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.store.atomic import atomic_path, explain_write_errors
from fedpipe.store.data import LABELLED_TASKS, DataFile, Part
from fedpipe.store.ragged import Ragged
from fedpipe.store.split import SplitFile

_log = logging.getLogger(__name__)

# Turns row numbers into the items of a JSON list, with commas between them.
_RowEncoder = Callable[[np.ndarray], bytes]

# A name that LEAF does not use, so that an export replaces nothing but an earlier export.
_LEAF_FILE = "fedpipe.json"
_FEMNIST_SHAPE = 1, 28, 28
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
    for key in split.input_changes:
        _log.warning("The row numbers do not carry this split's `%s`.", key)
    header = {
        "params": split.settings,
        "digest": split.digest,
        "data_digest": split.data_digest,
        "val_part": split.val_part,
        "val": split.val.tolist(),
        **({"server": split.server.tolist()} if len(split.server) else {}),
    }
    lists = [
        (name, _json_list(_json(rows.tolist()) for rows in client_rows))
        for name, client_rows in (("train", split.train), ("test", split.test))
    ]
    _write(out, _json_object([*_json_fields(header), *lists]))


def _write_leaf(split: SplitFile, out: Path) -> None:
    data = split.open_data()
    if data.task not in LABELLED_TASKS:
        raise FedpipeError(
            f"LEAF's JSON needs a label for each row, and {data.path} has none. "
            "The format `json` exports the row numbers."
        )
    for key in split.input_changes:
        raise FedpipeError(
            f"{split.path} has `{key}`, which only fedpipe's loaders add. Export the split "
            "that is built without it: the clients' rows are the same."
        )
    # Padded, so that the names sort as the clients are numbered.
    digits = len(str(len(split.train) - 1))
    names = [f"client_{client:0{digits}}" for client in range(len(split.train))]
    _write(out / "train" / _LEAF_FILE, _leaf(data, "train", names, split.train))
    _write(out / "test" / _LEAF_FILE, _leaf(data, "test", names, split.test))
    for name, part, rows in ("val", split.val_part, split.val), ("server", "train", split.server):
        if len(rows):
            _write(out / name / _LEAF_FILE, _leaf(data, part, [name], Ragged.from_lists([rows])))
        else:
            with explain_write_errors(file := out / name / _LEAF_FILE):
                file.unlink(missing_ok=True)


def _leaf(data: DataFile, part_name: str, names: list[str], client_rows: Ragged) -> Iterator[bytes]:
    """Yield one part's LEAF file in pieces, with a LEAF user for each client."""
    part = data.parts[part_name]
    encode_rows = _row_encoder(data, part)

    def user(rows: np.ndarray) -> Iterator[bytes]:
        blocks = (
            rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE)
        )
        y = [_json(part.labels[rows].tolist())]
        return _json_object([("x", _json_list(map(encode_rows, blocks))), ("y", y)])

    header = {"users": names, "num_samples": client_rows.sizes.tolist(), "classes": data.classes}
    users = _json_object(zip(names, map(user, client_rows), strict=True))
    return _json_object([*_json_fields(header), ("user_data", users)])


def _row_encoder(data: DataFile, part: Part) -> _RowEncoder:
    if part.images is not None:
        return _pixel_encoder(part.images)
    if (features := part.features) is not None:
        return lambda rows: _json(features[rows].tolist())[1:-1]
    return _text_encoder(data, part)


def _pixel_encoder(images: np.ndarray) -> _RowEncoder:
    """Return an encoder that writes `images`, shape `(rows, C, H, W)`, as numbers in 0..1.

    Three decimals tell the 256 levels apart. All numbers have the same width, so each image's
    digits are copied into one fixed JSON template.
    """
    shape = images.shape[1:]
    json_shape = (
        (images[0].size,) if shape == _FEMNIST_SHAPE else shape[1:] if shape[0] == 1 else shape
    )
    template = np.frombuffer(_json(np.full(json_shape, 0.125).tolist()) + b",", np.uint8)
    blanks = ~np.isin(template, list(b"[],"))
    levels = np.array([f"{level / 255:.3f}" for level in range(256)], "S5")

    def encode_rows(rows: np.ndarray) -> bytes:
        filled = np.tile(template, (len(rows), 1))
        filled[:, blanks] = levels[images[rows].reshape(len(rows), -1)].view(np.uint8)
        return filled.tobytes()[:-1]

    return encode_rows


def _text_encoder(data: DataFile, part: Part) -> _RowEncoder:
    """Return an encoder that writes the stored words of each text, without `<s>` and `</s>`."""
    body = {"none": slice(None), "end": slice(-1), "both": slice(1, -1)}[data.framing.marks]
    if data.tokenizer:
        raise FedpipeError(
            "LEAF's JSON holds texts, and this dataset has a pretrained tokenizer's ids. Export "
            "a split of its `base` instead."
        )
    words = [np.array(data.vocabulary(field).itos, object) for field in range(len(part.text))]

    def encode_rows(rows: np.ndarray) -> bytes:
        fields = [
            [" ".join(itos[ids[body]]) for ids in text.take(rows)]
            for itos, text in zip(words, part.text, strict=True)
        ]
        return _json(fields[0] if len(fields) == 1 else list(zip(*fields, strict=True)))[1:-1]

    return encode_rows


def _json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _json_fields(values: dict[str, Any]) -> list[tuple[str, Iterable[bytes]]]:
    return [(key, [_json(value)]) for key, value in values.items()]


def _json_list(items: Iterable[bytes]) -> Iterator[bytes]:
    yield b"["
    for index, item in enumerate(items):
        yield b"," + item if index else item
    yield b"]"


def _json_object(fields: Iterable[tuple[str, Iterable[bytes]]]) -> Iterator[bytes]:
    """Yield a JSON object in pieces, since a dataset is far larger as text than in memory."""
    yield b"{"
    for index, (key, pieces) in enumerate(fields):
        yield b",\n" * (index > 0) + _json(key) + b":"
        yield from pieces
    yield b"}"


def _write(path: Path, pieces: Iterable[bytes]) -> None:
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        file.writelines(chain(pieces, [b"\n"]))
