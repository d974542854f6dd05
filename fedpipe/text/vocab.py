"""`Vocab`, which maps words to ids, and the special tokens."""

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
# The tokens that are put around each text, by the value of the config key `marks`.
MARKS: dict[str, tuple[str, ...]] = {"none": (), "end": (END,), "both": (START, END)}
VOCAB_KIND = "fedpipe-vocab"


class _WordIds(dict[str, int]):
    """Gives the id of `<unk>` for an unknown word and, unlike a defaultdict, does not store it."""

    def __missing__(self, word: str) -> int:
        if UNK not in self:
            raise KeyError(word)
        return self[UNK]


class Vocab:
    """A vocabulary: words, their ids, and optionally their vectors.

    `itos` lists the words by id. `stoi` gives a word's id; an unknown word gets the id of `<unk>`,
    or a KeyError if there is no `<unk>`. `freqs` counts every word seen, including the words left
    out. `vectors` is None, or has shape `(len(vocab), embed_dim)`.
    """

    def __init__(
        self,
        itos: Iterable[str],
        freqs: Mapping[str, int] | None = None,
        specials: Iterable[str] = (),
        vectors: ArrayLike | None = None,
    ) -> None:
        self.itos = list(itos)
        self.stoi: dict[str, int] = _WordIds(zip(self.itos, range(len(self.itos)), strict=True))
        if len(self.stoi) < len(self.itos):
            twice = Counter(self.itos).most_common(1)[0][0]
            raise FedpipeError(f"{twice!r} is listed twice, and a word can have only one id.")
        self.freqs = Counter(freqs)
        self.specials = list(specials)
        self.vectors = None if vectors is None else _check_vectors(vectors, len(self.itos))

    @classmethod
    def build(
        cls,
        token_lists: Iterable[Iterable[str]],
        min_freq: int = 1,
        max_size: int | None = None,
        specials: Sequence[str] = (),
    ) -> Self:
        """Return the vocabulary of tokenized texts.

        Ids go to the `specials` in order, then to words by falling count, with ties broken by code
        point. `max_size` limits the words, and does not count the specials.
        """
        counts = Counter(chain.from_iterable(map(_check_tokens, token_lists)))
        return cls.from_counts(counts, min_freq, max_size, specials)

    @classmethod
    def from_counts(
        cls,
        counts: Mapping[str, int],
        min_freq: int = 1,
        max_size: int | None = None,
        specials: Sequence[str] = (),
    ) -> Self:
        """Return the vocabulary that `build` would, for words that are already counted."""
        if max_size is not None and max_size < 0:
            raise FedpipeError(f"`max_size` must be at least 0, or None, not {max_size}.")
        first = dict.fromkeys(_check_tokens(specials))
        least = max(min_freq, 1)
        words = sorted([word for word, n in counts.items() if n >= least and word not in first])
        words.sort(key=counts.__getitem__, reverse=True)
        return cls([*first, *words[:max_size]], counts, first)

    def extend(self, tokens: Iterable[str], vectors: ArrayLike | None = None) -> Self:
        """Add the new words among `tokens`, in place. Old words keep their ids and vectors.

        `vectors` has shape `(len(tokens), embed_dim)`. Once the vocabulary has any vectors, a word
        without a vector gets zeros.
        """
        words = list(_check_tokens(tokens))
        new: dict[str, int] = {}
        for position, word in enumerate(words):
            if word not in self.stoi:
                new.setdefault(word, position)
        if vectors is not None:
            rows = _check_vectors(vectors, len(words))[list(new.values())]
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
        """Return padded ids, shape `(time, batch)`, and lengths with marks, shape `(batch,)`."""
        if marks not in MARKS:
            raise unknown_name("`marks`", marks, MARKS)
        limit = max_words(fixed_length, MARKS[marks])
        bodies = {"back": slice(limit), "front": slice(-(limit or 0), None)}
        if cut not in bodies:
            raise unknown_name("`cut`", cut, bodies)
        if absent := [mark for mark in (PAD, *MARKS[marks]) if mark not in self]:
            raise FedpipeError(f"the vocabulary lacks {absent[0]}. Put it among its `specials`.")
        start, end = MARKS[marks][:-1], MARKS[marks][-1:]
        rows = [[*start, *list(_check_tokens(tokens))[bodies[cut]], *end] for tokens in token_lists]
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
        """Read a file that `save` wrote, or the vocabulary of a text field of a data.h5."""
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


def max_words(fixed_length: int | None, marks: Sequence[str]) -> int | None:
    """Return how many words fit in `fixed_length` beside the marks, or None for no limit."""
    if fixed_length is not None and fixed_length <= len(marks):
        raise FedpipeError(
            f"`fixed_length` counts the {len(marks)} marks, so it must be at least "
            f"{len(marks) + 1} for a word to fit."
        )
    return fixed_length and fixed_length - len(marks)


def _check_tokens(tokens: Iterable[str]) -> Iterable[str]:
    """Return `tokens`, after rejecting a string, which would be read letter by letter."""
    if isinstance(tokens, str):
        raise FedpipeError(
            f"expected a list of tokens, not the string {tokens[:40]!r}. Split it with "
            "`text.split()`, or with `list(text)` for characters."
        )
    return tokens


def _check_vectors(vectors: ArrayLike, words: int) -> np.ndarray:
    table = np.asarray(vectors).astype(np.float32)  # a copy, which outlives a mapped file
    if table.ndim != 2 or len(table) != words:
        raise FedpipeError(
            f"`vectors` needs a row for each of {words:,} words, and has the shape {table.shape}."
        )
    return table
