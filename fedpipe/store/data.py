"""Reads and writes data.h5, which holds a dataset's rows before any split."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np

from fedpipe.store.artifact import Artifact, write_artifact
from fedpipe.store.digest import Entry
from fedpipe.store.ragged import Ragged
from fedpipe.store.vocabulary import StoredVocabulary, Vocabulary, vocabulary_entries

PARTS = ("train", "val", "test")
# The keys of `info` under which a reader counts cells by column, or bytes by file.
TABLE_COUNTS = ("missing_values", "unseen_categories", "replaced_bytes")

# Only the first five have labels. A language model's rows each end in `</s>`, so a client's stream
# is its rows in source order. A translation's field 0 is the source, and field 1 the target.
Task = Literal[
    "classification", "regression", "multilabel", "survival", "segmentation",
    "language_model", "translation", "dialogue",
]  # fmt: skip
LABELLED_TASKS = "classification", "regression", "multilabel", "survival", "segmentation"
NUMERIC_TASKS = "regression", "survival"  # whose labels are read and stored as numbers
IGNORED_PIXEL = 255  # in a mask. It is past the last class, and readers test for that
# "end" appends `</s>` to every text, and "both" also prepends `<s>`.
Marks = Literal["none", "end", "both"]

# In a dialogue that went through a chat template, the speaker whose tokens count in the loss.
ASSISTANT = "assistant"

_DTYPES = {
    "labels": np.int64,
    "users": np.int64,
    "groups": np.int64,
    "images": np.uint8,
    "features": np.float32,
}
# The attributes that describe a source's rows, and so pass through every stage to data.h5.
_OF_THE_ROWS = "task", "target_scale", "target_shape", "groups", "windows"


@dataclass(frozen=True)
class Turns:
    """The turn boundaries of a dialogue dataset, in which a row of text field 0 is a dialogue."""

    # A list for each row, with each turn's id in `speaker_names`. So row i has the turns from
    # `speakers.offsets[i]` up to `speakers.offsets[i + 1]`.
    speakers: Ragged
    # Turn t has the field's `values[offsets[t]:offsets[t + 1]]`, including its `<s>` and `</s>`.
    offsets: np.ndarray


@dataclass(frozen=True)
class Part:
    """The rows of train, val or test, in the source's order.

    Exactly one of `images`, `features` and `text` is set.
    """

    # Classes as int64 (rows,); a regression's float32 (rows, targets), in their own units; for
    # multi-label data uint8 (rows, labels) of 0 and 1; for survival float32 (rows, 2), a time and
    # an event; masks as uint8 (rows, height, width); or empty for data without labels.
    labels: np.ndarray
    users: np.ndarray | None = None  # int64 (rows,)
    images: np.ndarray | None = None  # uint8 (rows, channels, height, width)
    features: np.ndarray | None = None  # float32 (rows, features)
    text: tuple[Ragged, ...] = ()  # for each text field, the int32 token ids of each row
    turns: Turns | None = None
    # With `characters: true`, for each field, each token's index in `DataFile.spellings`.
    spellings: tuple[np.ndarray, ...] = ()
    groups: np.ndarray | None = None  # int64 (rows, groups): indices into `DataFile.groups`' lists

    def __len__(self) -> int:
        return len(self.text[0] if self.text else self.labels)


@dataclass(frozen=True)
class Framing:
    """The start and end tokens and the fixed length that the build gave each text or turn."""

    marks: Marks = "none"
    # Texts were truncated to this many tokens, marks included. Batches are padded to this length.
    fixed_length: int | None = None


@dataclass(frozen=True)
class Pixels:
    """How images are preprocessed: per-channel `mean` and `std` on 0..1, and the augmentation."""

    mean: Sequence[float]
    std: Sequence[float]
    flip: bool = False
    crop_padding: int = 0


@dataclass(frozen=True)
class TargetScale:
    """Each regression target's mean and standard deviation in the train part. No `std` is 0."""

    mean: Sequence[float]
    std: Sequence[float]


@dataclass(frozen=True)
class TokenizerInfo:
    """The pretrained tokenizer whose own ids a dataset's texts have."""

    digest: str  # equal for tokenizers that give the same ids
    padding_id: int
    start_id: int | None  # what it puts before every text
    end_id: int | None  # what ends each line of a language model's text
    separator_id: int | None  # after the first of these, a pair's tokens have the type 1


def part_entries(parts: Mapping[str, Part]) -> dict[str, Entry]:
    """Return the arrays of `parts`, with the HDF5 names and dtypes that the format specifies."""
    entries: dict[str, Entry] = {}
    for name, part in parts.items():
        for column, dtype in _DTYPES.items():
            if (values := getattr(part, column)) is not None:
                entries[f"{name}/{column}"] = np.asarray(values, dtype)
        if np.ndim(part.labels) > 1:
            is_real = part.labels.dtype.kind == "f"
            entries[f"{name}/labels"] = np.asarray(part.labels, np.float32 if is_real else np.uint8)
        for k, field in enumerate(part.text):
            entries[f"{name}/text/{k}/tokens"] = np.asarray(field.values, np.int32)
            entries[f"{name}/text/{k}/offsets"] = np.asarray(field.offsets, np.int64)
        for k, spellings in enumerate(part.spellings):
            entries[f"{name}/text/{k}/spellings"] = np.asarray(spellings, np.int32)
        if turns := part.turns:
            entries[f"{name}/turns/speakers"] = np.asarray(turns.speakers.values, np.int64)
            entries[f"{name}/turns/rows"] = np.asarray(turns.speakers.offsets, np.int64)
            entries[f"{name}/turns/offsets"] = np.asarray(turns.offsets, np.int64)
    return entries


def read_parts(arrays: Mapping[str, np.ndarray]) -> dict[str, Part]:
    """Return the parts that a file's `arrays` hold: the inverse of `part_entries`."""

    def read(name: str) -> Part:
        text: list[Ragged] = []
        while (field := f"{name}/text/{len(text)}") + "/tokens" in arrays:
            text.append(Ragged(arrays[f"{field}/tokens"], arrays[f"{field}/offsets"]))
        columns = {key: arrays[f"{name}/{key}"] for key in _DTYPES if f"{name}/{key}" in arrays}
        spelling_keys = (f"{name}/text/{k}/spellings" for k in range(len(text)))
        spellings = tuple(arrays[key] for key in spelling_keys if key in arrays)
        turns = None
        if f"{name}/turns/rows" in arrays:
            speakers = Ragged(arrays[f"{name}/turns/speakers"], arrays[f"{name}/turns/rows"])
            turns = Turns(speakers, arrays[f"{name}/turns/offsets"])
        return Part(**columns, text=tuple(text), turns=turns, spellings=spellings)

    return {name: read(name) for name in PARTS if f"{name}/labels" in arrays}


def write_data(
    path: Path,
    parts: Mapping[str, Part],
    classes: Sequence[str],
    *,
    params: Mapping[str, Any],
    info: Mapping[str, Any],
    user_names: Sequence[str] | None = None,
    pixels: Pixels | None = None,
    vocab: Sequence[str] | None = None,
    embeddings: np.ndarray | None = None,
    vocabularies: Sequence[Vocabulary] = (),
    task: Task = "classification",
    framing: Framing | None = None,
    speaker_names: Sequence[str] | None = None,
    spellings: Sequence[str] | None = None,
    tokenizer: TokenizerInfo | None = None,
    recipe: str | None = None,
    pairs: bool = False,
    row_attributes: Mapping[str, str] | None = None,
) -> str:
    """Write data.h5 and return its digest.

    Text needs `vocabularies`: one for all fields, or one for each field. If word frequencies are
    not known, pass a bare `vocab` instead, with its `embeddings` if there are any. An encoder's
    features need their `recipe`, and `pairs` says that each row is two vectors end to end.
    `row_attributes` are as `DataFile.row_attributes` gives them.
    """
    optional: dict[str, Entry | None] = {
        "user_names": user_names,
        "speaker_names": speaker_names,
        "spellings": spellings,
        "vocab": vocab,
        "embeddings": None if embeddings is None else np.asarray(embeddings, np.float32),
    }
    entries = part_entries(parts) | {"classes": classes} | vocabulary_entries(vocabularies)
    entries |= {name: entry for name, entry in optional.items() if entry is not None}
    attributes = {"pixels": json.dumps(asdict(pixels))} if pixels else {}
    attributes |= {"framing": json.dumps(asdict(framing))} if framing else {}
    attributes |= {"task": task} if task != "classification" else {}
    attributes |= {"tokenizer": json.dumps(asdict(tokenizer))} if tokenizer else {}
    attributes |= {"recipe": recipe} if recipe else {}
    attributes |= {"pairs": "true"} if pairs else {}
    attributes |= row_attributes or {}
    version = 3 if attributes.get("task") in ("survival", "segmentation") else 2
    return write_artifact(
        path,
        DataFile.KIND,
        entries,
        params=params,
        info=info,
        attributes=attributes,
        version=version,
    )


class DataFile(Artifact):
    """A data.h5, open for reading."""

    KIND = "fedpipe-data"

    @cached_property
    def parts(self) -> dict[str, Part]:
        return read_parts(self.arrays)

    @property
    def modality(self) -> Literal["images", "features", "text"]:
        train = self.parts["train"]
        return "text" if train.text else "features" if train.images is None else "images"

    @property
    def task(self) -> Task:
        return cast(Task, self.attributes.get("task", "classification"))

    @cached_property
    def framing(self) -> Framing:
        return Framing(**json.loads(self.attributes.get("framing", "{}")))

    @property
    def row_attributes(self) -> dict[str, str]:
        return {key: self.attributes[key] for key in _OF_THE_ROWS if key in self.attributes}

    @cached_property
    def target_shape(self) -> tuple[int, ...]:
        """The shape of one row's targets if it has several axes, which are stored as one."""
        return tuple(json.loads(self.attributes.get("target_shape", "[]")))

    @cached_property
    def target_scale(self) -> TargetScale | None:
        stored = self.attributes.get("target_scale")
        return TargetScale(**json.loads(stored)) if stored else None

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """The values of each column of `Part.groups`, by the column's name and in its order."""
        return json.loads(self.attributes.get("groups", "{}"))

    @property
    def warnings(self) -> list[str]:
        """What the build found doubtful about the data."""
        return self.info.get("warnings", [])

    @cached_property
    def tokenizer(self) -> TokenizerInfo | None:
        stored = self.attributes.get("tokenizer")
        return TokenizerInfo(**json.loads(stored)) if stored else None

    @property
    def padding_id(self) -> int:
        return self.tokenizer.padding_id if self.tokenizer else 0

    @property
    def no_target(self) -> int:
        """What pads a language model's targets. A pretrained tokenizer has no id to spare."""
        return -100 if self.tokenizer else 0

    @property
    def holds_pairs(self) -> bool:
        """Whether each row of features is an encoder's vectors of two texts, end to end."""
        return "pairs" in self.attributes

    @cached_property
    def classes(self) -> list[str]:
        """The names of the classes, of a regression's targets, or of the labels."""
        return self.strings("classes") or []

    @cached_property
    def user_names(self) -> list[str] | None:
        return self.strings("user_names")

    @cached_property
    def speaker_names(self) -> list[str] | None:
        return self.strings("speaker_names")

    @cached_property
    def spellings(self) -> list[str] | None:
        """Every distinct token as it was written, including tokens whose id is that of `<unk>`."""
        return self.strings("spellings")

    def vocabulary(self, field: int = 0) -> StoredVocabulary:
        """Return a text field's vocabulary. Fields that share a vocabulary get the same object."""
        return self._vocabularies[self._vocabularies[field].owner]

    @cached_property
    def _vocabularies(self) -> list[StoredVocabulary]:
        return [StoredVocabulary(self, field) for field in range(len(self.parts["train"].text))]

    @cached_property
    def vocab(self) -> list[str] | None:
        return self.strings("vocab")

    @property
    def embeddings(self) -> np.ndarray | None:
        return self.arrays.get("embeddings")

    @cached_property
    def pixels(self) -> Pixels | None:
        stored = self.attributes.get("pixels")
        return Pixels(**json.loads(stored)) if stored else None

    @property
    def has_measured_pixels(self) -> bool:
        """Whether the pixels' mean and deviation are of these rows, and not stated constants."""
        is_stated = self.params.get("mean") is not None or "cifar" in self.params.get("format", "")
        return self.pixels is not None and not is_stated
