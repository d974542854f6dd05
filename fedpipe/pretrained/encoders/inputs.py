"""inputs.h5: a dataset's distinct texts or images, cut into batches, and which each row has.

The batches are cut here, before any shard sees them, so the number of shards changes no bit.
"""

import hashlib
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fedpipe.pretrained.encoders.base import Encoder
from fedpipe.pretrained.tokenizer import warn_of_truncation
from fedpipe.pretrained.written_texts import as_text, text_blocks
from fedpipe.sources.assemble import Assembled
from fedpipe.store.artifact import write_artifact
from fedpipe.store.data import DataFile, Part, part_entries
from fedpipe.store.digest import Entry, content_digest
from fedpipe.store.ragged import Ragged
from fedpipe.store.spool import Spool

# The most that a batch holds. A shard cuts it further, to suit its device.
_BATCH_TOKENS, _BATCH_IMAGES = 16384, 64

Json = Mapping[str, Any]


class InputsFile(DataFile):
    """Its parts have labels and users, and `indices(part)` says which inputs each row has."""

    KIND = "fedpipe-inputs"

    @property
    def holds_images(self) -> bool:
        return self.attributes["kind"] != "text"

    @property
    def rows_digest(self) -> str:
        """The digest of the rows alone, whatever their batches."""
        return self.attributes["rows"]

    @property
    def batches(self) -> Ragged:
        """The inputs of each batch, which are consecutive."""
        return Ragged(np.arange(len(self._inputs)), self.arrays["batches"])

    def length(self, index: int) -> int:
        """Return the number of tokens of a text, which is the same throughout a batch."""
        return int(self.arrays["lengths"][index])

    def indices(self, part: str) -> np.ndarray:
        """Return int64 `(rows, fields)`."""
        return self.arrays[f"{part}/inputs"]

    def read(self, index: int) -> Any:
        """Return a text, or an RGB image of Pillow."""
        values, kind = self._inputs[index], self.attributes["kind"]
        if kind == "text":
            return as_text(values)
        from PIL import Image

        from fedpipe.sources.formats.dense.image_decoder import whole_image

        if kind == "files":
            return whole_image(io.BytesIO(values.tobytes()))
        pixels = values.reshape(*map(int, kind.split("×"))).transpose(1, 2, 0)
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] < 3 else pixels).convert("RGB")

    @cached_property
    def _inputs(self) -> Ragged:
        return Ragged(self.arrays["inputs/bytes"], self.arrays["inputs/offsets"])


def write_inputs(
    path: Path, data: Assembled, encoder: Encoder | None, *, params: Json, info: Json
) -> None:
    """Write the inputs of `data`, whose text fields hold UTF-8 or, without `encoder`, image files.

    `encoder` measures the texts.
    """
    train, scratch = data.parts["train"], path.parent
    kind = "text" if encoder else "files"
    if train.images is not None:
        kind = "×".join(map(str, train.images.shape[1:]))
    columns = [column for part in data.parts.values() for column in _columns(part)]
    distinct, places = _distinct(columns, scratch)

    lengths = np.ones(len(distinct), np.int64)
    if encoder:
        lengths = np.concatenate([encoder.lengths(block) for block in text_blocks(distinct)])
        cut = int((lengths[places] > (encoder.limit or np.inf)).sum())
        warn_of_truncation(params["dataset"], cut, len(places), encoder.limit)
        info = {**info, "texts_cut": cut}
        lengths = lengths.clip(1, min(encoder.limit or lengths.max(), lengths.max()) or 1)
    # The longest come first, so that a batch that does not fit the device fails at once.
    order = np.argsort(-lengths, kind="stable")
    inputs = _spooled((distinct[index] for index in order), scratch)
    places = np.argsort(order)[places]

    bare = {name: replace(part, images=None, text=()) for name, part in data.parts.items()}
    entries: dict[str, Entry] = part_entries(bare) | {"classes": data.classes}
    entries |= {"user_names": data.user_names} if data.user_names else {}
    contents: dict[str, Entry] = {}
    for number, column in enumerate(columns):
        contents |= {f"{number}/bytes": column.values, f"{number}/offsets": column.offsets}
    rows = content_digest(kind, data.attributes, entries | contents)
    ends = np.cumsum([*map(len, columns)])
    of_columns = iter(np.split(places, ends[:-1]))
    for name, part in data.parts.items():
        entries[f"{name}/inputs"] = np.stack([next(of_columns) for _ in _columns(part)], 1)
    entries |= {
        "inputs/bytes": inputs.values,
        "inputs/offsets": inputs.offsets,
        "lengths": lengths[order],
        "batches": _batch_offsets(lengths[order], _BATCH_TOKENS if encoder else _BATCH_IMAGES),
    }
    attributes = {"kind": kind, "rows": rows, **data.attributes}
    write_artifact(path, InputsFile.KIND, entries, params=params, info=info, attributes=attributes)


def _columns(part: Part) -> Sequence[Ragged]:
    if part.images is None:
        return part.text
    return [Ragged(part.images.reshape(-1), np.arange(len(part) + 1) * part.images[0].size)]


def _distinct(columns: Sequence[Ragged], scratch: Path) -> tuple[Ragged, np.ndarray]:
    """Return the distinct items of all columns, and the place of each item among them."""

    def items() -> Iterator[np.ndarray]:
        return (item for column in columns for item in column)

    # Hashes stand in for the items, so that memory holds only 16 bytes of each.
    hashes = (hashlib.sha256(item.data).digest()[:16] for item in items())
    keys = np.fromiter(hashes, "S16", sum(map(len, columns)))
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    is_first = np.zeros(len(keys), bool)
    is_first[firsts] = True
    kept = (item for item, first in zip(items(), is_first, strict=True) if first)
    return _spooled(kept, scratch), (is_first.cumsum() - 1)[firsts][places]


def _spooled(items: Iterator[np.ndarray], scratch: Path) -> Ragged:
    spool, sizes = Spool(scratch, np.uint8), []
    for item in items:
        spool.extend(item)
        sizes.append(len(item))
    return Ragged.from_sizes(spool.finish(), sizes)


def _batch_offsets(lengths: np.ndarray, most: int) -> np.ndarray:
    """Cut the sorted `lengths` into batches of one length, each with a total of up to `most`."""
    starts = np.flatnonzero(np.append(True, lengths[1:] != lengths[:-1]))
    runs = zip(starts, [*starts[1:], len(lengths)], strict=True)
    cuts = [np.arange(start, end, max(1, most // lengths[start])) for start, end in runs]
    return np.concatenate([*cuts, [len(lengths)]])
