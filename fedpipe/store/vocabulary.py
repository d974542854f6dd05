"""Reads and writes a vocabulary in an HDF5 artifact: data.h5, vocab.h5, or a file of its own."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np

from fedpipe.store.artifact import Artifact
from fedpipe.store.digest import Entry


class Vocabulary(Protocol):
    """The attributes of a `fedpipe.text.Vocab` that are stored."""

    @property
    def itos(self) -> Sequence[str]: ...
    @property
    def freqs(self) -> Mapping[str, int]: ...
    @property
    def specials(self) -> Sequence[str]: ...
    @property
    def vectors(self) -> np.ndarray | None: ...


def vocabulary_entries(vocabularies: Sequence[Vocabulary]) -> dict[str, Entry]:
    """Return the HDF5 entries of one vocabulary for all text fields, or of one for each field."""
    entries: dict[str, Entry] = {}
    for field, vocab in enumerate(vocabularies):
        suffix = _suffix(field)
        left_out = sorted(set(vocab.freqs).difference(vocab.itos))
        counts = [vocab.freqs.get(word, 0) for word in (*vocab.itos, *left_out)]
        entries[f"vocab{suffix}"] = vocab.itos
        entries[f"specials{suffix}"] = vocab.specials
        entries[f"left_out{suffix}"] = left_out
        entries[f"counts{suffix}"] = np.array(counts, np.int64)
        if vocab.vectors is not None:
            entries[f"embeddings{suffix}"] = np.asarray(vocab.vectors, np.float32)
    return entries


def _suffix(field: int) -> str:
    return f"_{field}" if field else ""


class StoredVocabulary:
    """A text field's vocabulary. Strings are slow to read, so each list is read on first use."""

    def __init__(self, file: Artifact, field: int) -> None:
        self._file = file
        # The field under which the vocabulary is stored: 0 for a field that shares field 0's.
        self.owner = field if f"counts{_suffix(field)}" in file.arrays else 0
        self._suffix = _suffix(self.owner)

    def _strings(self, name: str) -> list[str]:
        return self._file.strings(name + self._suffix) or []

    @cached_property
    def itos(self) -> list[str]:
        """The list of words, indexed by id."""
        return self._strings("vocab")

    @cached_property
    def specials(self) -> list[str]:
        return self._strings("specials")

    @cached_property
    def freqs(self) -> Counter[str]:
        """The count of each word, including the words that were left out of the vocabulary."""
        counts = self._file.arrays.get(f"counts{self._suffix}", np.empty(0)).tolist()
        words = self.itos + self._strings("left_out")
        return Counter({word: n for word, n in zip(words, counts, strict=False) if n})

    @property
    def vectors(self) -> np.ndarray | None:
        """The word vectors, float32 `(words, embed_dim)`, or None if there are no vectors."""
        return self._file.arrays.get(f"embeddings{self._suffix}")
