"""Texts to token ids: first ids into the list of all words seen, then ids into a vocabulary."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from fedpipe.sources.names import Numbering
from fedpipe.store.data import Framing, Part, Turns
from fedpipe.store.digest import blocks
from fedpipe.store.ragged import Ragged
from fedpipe.store.spool import Spool
from fedpipe.text.tokenizers import Tokenizer
from fedpipe.text.vocab import MARKS, PAD, UNK, Vocab, max_words

_ABSENT = -1
_CHUNK_TOKENS = 1 << 20


def encode_texts(
    texts: Sequence[str], tokenizer: Tokenizer, words: Numbering, lowercase: bool
) -> Ragged:
    """Tokenize `texts`, and return each as ids of `words`. New words are added to `words`."""
    # HDF5 cannot store a NUL in a word.
    token_lists = tokenizer([text.replace("\0", " ") for text in texts])
    tokens: Iterable[str] = chain.from_iterable(token_lists)
    if lowercase:
        tokens = map(str.lower, tokens)
    return Ragged.from_sizes(words.ids(tokens), [len(text) for text in token_lists])


def count_words(fields: Iterable[Ragged], words: Sequence[str]) -> Counter[str]:
    """Return how often each of `words` occurs in `fields`, whose values index `words`."""
    counts = np.zeros(len(words), np.int64)
    for field in fields:
        for block in blocks(field.values):
            counts += np.bincount(field.values[block], minlength=len(words))
    found: Counter[str] = Counter()
    for word, count in zip(words, counts.tolist(), strict=True):
        if count:
            found[word] += count
    return found


class Recoder:
    """Converts texts from ids of `words` to ids of each text field's vocabulary.

    An unknown word becomes `<unk>` if `keep_unknown`, and is otherwise dropped. A literal `<pad>`
    in a text counts as unknown, so that it cannot be mistaken for padding. Each text is cut to the
    fixed length and gets its marks (`<s>`, `</s>`). Without marks, an empty text becomes one
    `<unk>`, so every text has a token. With `keep_spellings`, each token's original word is kept
    as well, as an index into `spellings`.
    """

    def __init__(
        self,
        words: Sequence[str],
        vocabs: Sequence[Vocab],
        framing: Framing,
        *,
        keep_unknown: bool,
        cut_front: bool,
        keep_spellings: bool,
    ) -> None:
        marks = MARKS[framing.marks]
        self._max_words = max_words(framing.fixed_length, marks)
        # The inserted tokens get ids after the words, so that they have spellings too.
        inserted = marks or (UNK,)
        self._inserted_ids = np.arange(len(words), len(words) + len(inserted), dtype=np.int32)
        self._has_marks, self._keep_unknown, self._cut_front = bool(marks), keep_unknown, cut_front
        words = [*words, *inserted]
        self._ids, self.is_unknown = [], []
        for vocab in vocabs:
            unknown, known = vocab.stoi.get(UNK, _ABSENT), {**vocab.stoi, PAD: _ABSENT}
            ids = np.array([known.get(word, _ABSENT) for word in words], np.int32)
            self._ids.append(np.where(ids == _ABSENT, unknown, ids))
            self.is_unknown.append(self._ids[-1] == unknown)
        self.spellings = sorted(set(words)) if keep_spellings else None
        spelling_id = {word: index for index, word in enumerate(self.spellings or ())}
        self._spelling_ids = (
            np.array([spelling_id[word] for word in words], np.int32) if keep_spellings else None
        )
        self.empty_texts = 0  # how many texts so far had, or were left with, no word
        self.truncated_texts = 0  # how many texts so far were cut to the fixed length

    def __call__(self, part: Part, scratch: Path) -> Part:
        """Return `part` with its texts converted. Large arrays are spooled to `scratch`."""
        turns = part.turns
        texts = [Ragged(part.text[0].values, turns.offsets)] if turns else part.text
        fields, spellings = zip(
            *(self._recode(k, field, scratch) for k, field in enumerate(texts)), strict=True
        )
        if turns:
            turns = Turns(turns.speakers, fields[0].offsets)
            fields = (Ragged(fields[0].values, turns.offsets[turns.speakers.offsets]),)
        return replace(
            part, text=fields, turns=turns, spellings=spellings if self.spellings else ()
        )

    def _recode(self, field: int, texts: Ragged, scratch: Path) -> tuple[Ragged, np.ndarray]:
        """Return one field's texts as vocabulary ids, and the spelling id of each token."""
        ids, spellings, sizes = Spool(scratch, np.int32), Spool(scratch, np.int32), []
        for chunk in chunks(texts):
            if not self._keep_unknown:
                chunk = _select_tokens(chunk, ~self.is_unknown[field][chunk.values])
            chunk = self._add_marks(self._truncate(chunk))
            ids.extend(self._ids[field][chunk.values])
            if self._spelling_ids is not None:
                spellings.extend(self._spelling_ids[chunk.values])
            sizes.append(chunk.sizes)
        return Ragged.from_sizes(ids.finish(), np.concatenate(sizes)), spellings.finish()

    def _truncate(self, texts: Ragged) -> Ragged:
        if self._max_words is None:
            return texts
        self.truncated_texts += int((texts.sizes > self._max_words).sum())
        positions = np.arange(len(texts.values))
        if self._cut_front:
            return _select_tokens(
                texts, texts.offsets[1:][texts.owners] - positions <= self._max_words
            )
        return _select_tokens(texts, positions - texts.offsets[texts.owners] < self._max_words)

    def _add_marks(self, texts: Ragged) -> Ragged:
        starts, ends, empty = texts.offsets[:-1], texts.offsets[1:], texts.sizes == 0
        self.empty_texts += int(empty.sum())
        if not self._has_marks:
            filled = np.insert(texts.values, starts[empty], self._inserted_ids[0])
            return Ragged.from_sizes(filled, texts.sizes + empty)
        positions = np.column_stack([starts, ends][-len(self._inserted_ids) :]).ravel()
        marked = np.insert(texts.values, positions, np.tile(self._inserted_ids, len(texts)))
        return Ragged.from_sizes(marked, texts.sizes + len(self._inserted_ids))


def _select_tokens(texts: Ragged, kept: np.ndarray) -> Ragged:
    """Return `texts` with only the tokens for which `kept`, shape `(tokens,)`, is true."""
    return Ragged(texts.values[kept], np.concatenate([[0], np.cumsum(kept)])[texts.offsets])


def chunks(field: Ragged) -> Iterator[Ragged]:
    """Yield consecutive groups of whole texts, so that temporary arrays stay small."""
    return field.chunks(_CHUNK_TOKENS)
