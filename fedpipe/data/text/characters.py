"""Encodes words as character ids, from the spellings in data.h5."""

from functools import cached_property

import numpy as np

from fedpipe.data.batch.padding import pad_sequences
from fedpipe.store.data import DataFile
from fedpipe.store.ragged import Ragged
from fedpipe.text.vocab import END, PAD, START, UNK, Vocab

WORD_START, WORD_END = "<w>", "</w>"


class CharacterEncoder:
    """Maps each token to its characters' ids in `alphabet`. `<s>` and `</s>` are one id each."""

    def __init__(self, data: DataFile, word_marks: bool = False) -> None:
        words = data.spellings or []
        codes = np.frombuffer("".join(words).encode("utf-32-le"), "<u4")
        letters, letter_indices = np.unique(codes, return_inverse=True)
        self._letters = list(map(chr, letters))
        self._words = Ragged.from_sizes(letter_indices, list(map(len, words)))
        self._marks = {words.index(mark): mark for mark in (START, END) if mark in words}
        self._train, self._word_marks = data.parts["train"], word_marks

    @cached_property
    def alphabet(self) -> Vocab:
        """The vocabulary of the train part's characters. Any other character maps to `<unk>`."""
        word_counts = sum(
            np.bincount(field, minlength=len(self._words)) for field in self._train.spellings
        )
        weights = np.array(word_counts)
        weights[list(self._marks)] = 0
        counts = np.bincount(self._words.values, weights[self._words.owners]).astype(np.int64)
        specials = PAD, UNK, WORD_START, WORD_END, START, END
        letter_counts = dict(zip(self._letters, counts.tolist(), strict=True))
        return Vocab.from_counts(letter_counts, specials=specials)

    @cached_property
    def _table(self) -> Ragged:
        """The character ids of each word in `DataFile.spellings`."""
        stoi, words = self.alphabet.stoi, self._words
        ids = np.array([stoi[letter] for letter in self._letters])[words.values]
        sizes, kept = words.sizes, np.ones(len(ids), bool)
        for word, mark in self._marks.items():
            ids[words.offsets[word]], sizes[word] = stoi[mark], 1
            kept[words.offsets[word] + 1 : words.offsets[word + 1]] = False
        table = Ragged.from_sizes(ids[kept], sizes)
        if not self._word_marks:
            return table
        ends = np.column_stack([table.offsets[:-1], table.offsets[1:]]).ravel()
        marks = np.tile([stoi[WORD_START], stoi[WORD_END]], len(table))
        return Ragged.from_sizes(np.insert(table.values, ends, marks), sizes + 2)

    def __call__(self, spellings: np.ndarray, real: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return int64 character ids `(batch, words, characters)` and lengths `(batch, words)`.

        `spellings` is `(batch, words)` and indexes `DataFile.spellings`. `real` has the same shape,
        and is false for padding.
        """
        starts = self._table.offsets[spellings]
        sizes = self._table.sizes_at(spellings) * real
        return pad_sequences(self._table.values, starts, sizes, sizes.max()), sizes
