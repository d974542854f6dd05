"""Words and their ids."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.store.artifact import Artifact, write_artifact
from fedpipe.store.vocabulary import StoredVocabulary, vocabulary_entries

PAD, UNK, START, END = "<pad>", "<unk>", "<s>", "</s>"
MARKS: dict[str, tuple[str, ...]] = {"none": (), "end": (END,), "both": (START, END)}
VOCAB_KIND = "fedpipe-vocab"


class _Ids(dict[str, int]):
    """Unlike a defaultdict, it does not keep the unknown words that it is asked for."""

    def __missing__(self, word: str) -> int:
        if UNK not in self:
            raise KeyError(word)
        return self[UNK]


class Vocab:
    """`itos` lists the words by id, and `vectors`, if there are any, has a row for each.

    `stoi` gives a word's id: for an unknown word that of `<unk>`, or without one a KeyError.
    `freqs` counts every word seen, also those left out.
    """

    def __init__(
        self,
        itos: Iterable[str],
        freqs: Mapping[str, int] | None = None,
        specials: Iterable[str] = (),
        vectors: ArrayLike | None = None,
    ) -> None:
        self.itos = list(itos)
        self.stoi: dict[str, int] = _Ids(zip(self.itos, range(len(self.itos)), strict=True))
        if len(self.stoi) < len(self.itos):
            twice = Counter(self.itos).most_common(1)[0][0]
            raise FedpipeError(f"{twice!r} is listed twice, and a word can have only one id.")
        self.freqs = Counter(freqs)
        self.specials = list(specials)
        self.vectors = None if vectors is None else _table(vectors, len(self.itos))

    @classmethod
    def build(
        cls,
        token_lists: Iterable[Iterable[str]],
        min_freq: int = 1,
        max_size: int | None = None,
        specials: Sequence[str] = (),
    ) -> Self:
        """Specials in the given order, then words by falling count, ties by code point.

        `max_size` limits the words, and does not count the specials.
        """
        counts = Counter(chain.from_iterable(map(_words, token_lists)))
        return cls.from_counts(counts, min_freq, max_size, specials)

    @classmethod
    def from_counts(
        cls,
        counts: Mapping[str, int],
        min_freq: int = 1,
        max_size: int | None = None,
        specials: Sequence[str] = (),
    ) -> Self:
        """As `build`, for words that are already counted."""
        if max_size is not None and max_size < 0:
            raise FedpipeError(f"`max_size` must be at least 0, or None, not {max_size}.")
        first = dict.fromkeys(_words(specials))
        least = max(min_freq, 1)
        words = sorted([word for word, n in counts.items() if n >= least and word not in first])
        words.sort(key=counts.__getitem__, reverse=True)
        return cls([*first, *words[:max_size]], counts, first)

    def extend(self, tokens: Iterable[str], vectors: ArrayLike | None = None) -> Self:
        """Add the new ones among `tokens`, in place. Old words keep their ids and vectors.

        `vectors` has a row for each of `tokens`. Once there are any, a word without gets zeros.
        """
        given = list(_words(tokens))
        new: dict[str, int] = {}
        for place, word in enumerate(given):
            if word not in self.stoi:
                new.setdefault(word, place)
        if vectors is not None:
            rows = _table(vectors, len(given))[list(new.values())]
            old = np.zeros((len(self), rows.shape[1])) if self.vectors is None else self.vectors
            if old.shape[1] != rows.shape[1]:
                raise FedpipeError(
                    f"the new vectors have {rows.shape[1]} numbers each, and must have "
                    f"{old.shape[1]} like the vocabulary's."
                )
            self.vectors = np.concatenate([old, rows], dtype=np.float32)
        elif self.vectors is not None:
            self.vectors = np.pad(self.vectors, [(0, len(new)), (0, 0)])
        self.stoi.update((word, index) for index, word in enumerate(new, len(self)))
        self.itos += new
        return self

    def encode(
        self,
        token_lists: Iterable[Iterable[str]],
        marks: str = "none",
        fixed_length: int | None = None,
        cut: str = "back",
    ) -> tuple[np.ndarray, np.ndarray]:
        """New texts as a batch: T×B ids with `<pad>` after each text, and their lengths."""
        if marks not in MARKS:
            raise unknown_name("`marks`", marks, MARKS)
        room = room_for_words(fixed_length, MARKS[marks])
        bodies = {"back": slice(room), "front": slice(-(room or 0), None)}
        if cut not in bodies:
            raise unknown_name("`cut`", cut, bodies)
        if absent := [mark for mark in (PAD, *MARKS[marks]) if mark not in self]:
            raise FedpipeError(f"the vocabulary lacks {absent[0]}. Put it among its `specials`.")
        start, end = MARKS[marks][:-1], MARKS[marks][-1:]
        rows = [[*start, *list(_words(one))[bodies[cut]], *end] for one in token_lists]
        lengths = np.array([len(row) for row in rows], np.int64)
        ids = np.full((fixed_length or lengths.max(initial=0), len(rows)), self.stoi[PAD], np.int64)
        for column, row in enumerate(rows):
            ids[: len(row), column] = [self.stoi[word] for word in row]
        return ids, lengths

    def save(self, path: str | Path) -> None:
        """Write an HDF5 file for `load`, or for the config's `vocab_file`."""
        write_artifact(Path(path), VOCAB_KIND, vocabulary_entries([self]), params={}, info={})

    @classmethod
    def load(cls, path: str | Path, field: int = 0) -> Self:
        """What `save` wrote, or the vocabulary of a text field of a data.h5."""
        file = Artifact(path)
        if file.strings("vocab") is None:
            raise FedpipeError(
                f"{path} holds no vocabulary. Name a text dataset's data.h5, or a file that "
                "`Vocab.save` wrote."
            )
        if field not in (0, 1):
            raise FedpipeError(f"`field` must be 0 or 1, not {field!r}.")
        stored = StoredVocabulary(file, field)
        return cls(stored.itos, stored.freqs, stored.specials, stored.vectors)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Vocab):
            return NotImplemented
        if (self.itos, self.freqs, self.specials) != (other.itos, other.freqs, other.specials):
            return False
        if self.vectors is None or other.vectors is None:
            return self.vectors is other.vectors
        return np.array_equal(self.vectors, other.vectors, equal_nan=True)

    def __len__(self) -> int:
        return len(self.itos)

    def __contains__(self, word: object) -> bool:
        return word in self.stoi

    def __repr__(self) -> str:
        return f"<Vocab of {len(self):,} words>"


def room_for_words(fixed_length: int | None, marks: Sequence[str]) -> int | None:
    if fixed_length is not None and fixed_length <= len(marks):
        raise FedpipeError(
            f"`fixed_length` counts the {len(marks)} marks, so it must be at least "
            f"{len(marks) + 1} to leave room for a word."
        )
    return fixed_length and fixed_length - len(marks)


def _words(tokens: Iterable[str]) -> Iterable[str]:
    if isinstance(tokens, str):
        raise FedpipeError(
            f"expected a list of tokens, not the string {tokens[:40]!r}. Cut it with "
            "`text.split()`, or with `list(text)` for characters."
        )
    return tokens


def _table(vectors: ArrayLike, words: int) -> np.ndarray:
    table = np.asarray(vectors).astype(np.float32)  # a copy, which outlives a mapped file
    if table.ndim != 2 or len(table) != words:
        raise FedpipeError(
            f"`vectors` needs a row for each of {words:,} words, and has the shape {table.shape}."
        )
    return table
