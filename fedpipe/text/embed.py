"""The vocabulary and the table of vectors that data.h5 keeps, and how well they cover the texts."""

import heapq
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fedpipe.randomness import derive_seed, keyed_bits
from fedpipe.text.vocab import PAD, Vocab

log = logging.getLogger(__name__)

LOW_COVERAGE = 0.95
_MISSING_KEPT = 20


def with_vectors(
    vocab: Vocab, kept: Sequence[str], words: Sequence[str], vectors: np.ndarray
) -> Vocab:
    """The `kept` words of `vocab`, and their table. `vectors` has a row for each of `words`."""
    rows = dict(zip(words, vectors, strict=True))
    rows |= {word: _fixed_vector(word, vectors.shape[1]) for word in kept if word not in rows}
    rows[PAD] = np.zeros(vectors.shape[1], np.float32)
    specials = filter(set(kept).__contains__, vocab.specials)
    return Vocab(kept, vocab.freqs, specials, [rows[word] for word in kept])


def with_words(vocab: Vocab, words: Sequence[str]) -> Vocab:
    """With any of `words` that it lacks. In a table, padding is the only row of zeros."""
    if vocab.vectors is None:
        return vocab.extend(words)
    vocab.vectors[0] = 0
    return vocab.extend(words, [_fixed_vector(word, vocab.vectors.shape[1]) for word in words])


def _fixed_vector(word: str, dimensions: int) -> np.ndarray:
    """Uniform in ±0.25, about the size of trained vectors, and exact in float32."""
    bits = keyed_bits(derive_seed(0, f"vector of {word}"), np.arange(dimensions))
    return (((bits >> 48) + 0.5) / 2**17 - 0.25).astype(np.float32)


def missing_words(counts: Counter[str], vocab: Vocab) -> Counter[str]:
    return Counter({word: n for word, n in counts.items() if word == PAD or word not in vocab})


def coverage(counts: Counter[str], missing: Counter[str]) -> dict[str, Any]:
    """The shares of distinct words and of tokens that are kept, and the commonest that are not."""
    commonest = heapq.nsmallest(_MISSING_KEPT, missing, key=lambda word: (-missing[word], word))
    return {
        "types": 1 - len(missing) / max(len(counts), 1),
        "tokens": 1 - missing.total() / max(counts.total(), 1),
        "missing": [[word, missing[word]] for word in commonest],
    }


def warn_if_low(dataset: str, covered: dict[str, Any], missing: Counter[str], cut_by: str) -> None:
    """Say what most of the words without a vector have in common, and which key helps."""
    if covered["tokens"] >= LOW_COVERAGE:
        return

    def many(test: Callable[[str], bool]) -> bool:
        return 5 * sum(n for word, n in missing.items() if test(word)) >= missing.total()

    hints = []
    if many(lambda word: word != word.lower()):
        hints.append("Many have upper-case letters: for uncased vectors, set `lowercase: true`.")
    if cut_by == "whitespace" and many(lambda word: word.strip(".,;:!?\"'()") not in (word, "")):
        hints.append("Many have punctuation attached: `tokenizer: treebank` cuts it off.")
    examples = ", ".join(repr(word[:30]) for word, _ in covered["missing"][:5])
    log.warning(
        f"{dataset}: only {covered['tokens']:.1%} of the tokens have a vector. The commonest "
        f"words without one are {examples}. "
        + (" ".join(hints) or "Check that `vectors` suits the texts' language and letter case.")
    )
