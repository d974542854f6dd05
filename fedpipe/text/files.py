"""Reading and writing tokens.h5, vocab.h5 and vectors.h5, from which data.h5 is built."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fedpipe.sources.assemble import Assembled
from fedpipe.store.artifact import Artifact, write_artifact
from fedpipe.store.data import DataFile, part_entries
from fedpipe.store.digest import Entry
from fedpipe.store.vocabulary import StoredVocabulary, vocabulary_entries
from fedpipe.text.vectors import Vectors
from fedpipe.text.vocab import VOCAB_KIND, Vocab

Json = Mapping[str, Any]


class TokensFile(DataFile):
    """tokens.h5: like data.h5, but the ids index `words`, all words seen, in arbitrary order."""

    KIND = "fedpipe-tokens"

    @cached_property
    def words(self) -> list[str]:
        return self.strings("words") or []


def write_tokens(
    path: Path, data: Assembled, words: Sequence[str], *, params: Json, info: Json
) -> None:
    entries = part_entries(data.parts) | {"classes": data.classes, "words": words}
    optional = {"user_names": data.user_names, "speaker_names": data.speaker_names}
    entries |= {name: names for name, names in optional.items() if names is not None}
    write_artifact(
        path, TokensFile.KIND, entries, params=params, info=info, attributes=data.attributes
    )


def read_vocabs(path: Path) -> list[Vocab]:
    """Return a file's shared vocabulary, or the separate vocabularies of its two text fields."""
    fields = StoredVocabulary(Artifact(path), 1).owner + 1
    return [Vocab.load(path, field) for field in range(fields)]


def write_vocabs(path: Path, vocabs: Sequence[Vocab], *, params: Json) -> None:
    info = {"sizes": [len(vocab) for vocab in vocabs]}
    write_artifact(path, VOCAB_KIND, vocabulary_entries(vocabs), params=params, info=info)


class VectorsFile(Artifact):
    """vectors.h5: the vocabulary `words` that have a vector, and a `(words, embed_dim)` table."""

    KIND = "fedpipe-vectors"

    @cached_property
    def words(self) -> list[str]:
        return self.strings("words") or []

    @property
    def table(self) -> np.ndarray:
        return self.arrays["table"]


def write_vectors(path: Path, vectors: Vectors, *, params: Json, info: Json) -> None:
    entries: dict[str, Entry] = {"words": vectors.words, "table": vectors.table}
    write_artifact(path, VectorsFile.KIND, entries, params=params, info=info)
