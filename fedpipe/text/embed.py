"""The embedding matrix of a vocabulary, and how well the vocabulary covers the texts."""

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
_MISSING_LISTED = 20


def with_vectors(
    vocab: Vocab, kept: Sequence[str], words: Sequence[str], vectors: np.ndarray
) -> Vocab:
    """Return a vocabulary of the `kept` words of `vocab`, with a vector for each.

    `vectors` has shape `(len(words), embed_dim)`. A kept word that is not in `words` gets a fixed
    pseudo-random vector, and `<pad>` gets zeros.
    """
    rows = dict(zip(words, vectors, strict=True))
    rows |= {word: _fixed_vector(word, vectors.shape[1]) for word in kept if word not in rows}
    rows[PAD] = np.zeros(vectors.shape[1], np.float32)
    specials = filter(set(kept).__contains__, vocab.specials)
    return Vocab(kept, vocab.freqs, specials, [rows[word] for word in kept])


def with_words(vocab: Vocab, words: Sequence[str]) -> Vocab:
    """Add the `words` that `vocab` lacks, in place, and return `vocab`.

    If `vocab` has vectors, the new words get fixed non-zero vectors, and `<pad>` gets zeros.
    """
    if vocab.vectors is None:
        return vocab.extend(words)
    vocab.vectors[0] = 0
    return vocab.extend(words, [_fixed_vector(word, vocab.vectors.shape[1]) for word in words])


def _fixed_vector(word: str, dimensions: int) -> np.ndarray:
    """Return a pseudo-random vector, shape `(dimensions,)`, that depends only on `word`.

    The values are uniform in ±0.25, about the size of trained vectors, and exact in float32.
    """
    bits = keyed_bits(derive_seed(0, f"vector of {word}"), np.arange(dimensions))
    return (((bits >> 48) + 0.5) / 2**17 - 0.25).astype(np.float32)


def missing_words(counts: Counter[str], vocab: Vocab) -> Counter[str]:
    """Return the counts of the words that `vocab` lacks. A literal `<pad>` counts as missing."""
    return Counter({word: n for word, n in counts.items() if word == PAD or word not in vocab})


def coverage(counts: Counter[str], missing: Counter[str]) -> dict[str, Any]:
    """Return the covered shares of distinct words and of tokens, and the top missing words."""
    most_common = heapq.nsmallest(_MISSING_LISTED, missing, key=lambda word: (-missing[word], word))
    return {
        "types": 1 - len(missing) / max(len(counts), 1),
        "tokens": 1 - missing.total() / max(counts.total(), 1),
        "missing": [[word, missing[word]] for word in most_common],
    }


def warn_if_low_coverage(
    dataset: str, covered: dict[str, Any], missing: Counter[str], tokenizer: str
) -> None:
    """Warn if too few tokens have a vector, and suggest the config key that would help."""
    if covered["tokens"] >= LOW_COVERAGE:
        return

    def is_frequent(test: Callable[[str], bool]) -> bool:
        return 5 * sum(n for word, n in missing.items() if test(word)) >= missing.total()

    hints = []
    if is_frequent(lambda word: word != word.lower()):
        hints.append("Many have upper-case letters: for uncased vectors, set `lowercase: true`.")
    if tokenizer == "whitespace" and is_frequent(
        lambda word: word.strip(".,;:!?\"'()") not in (word, "")
    ):
        hints.append("Many have punctuation attached: `tokenizer: treebank` separates it.")
    examples = ", ".join(repr(word[:30]) for word, _ in covered["missing"][:5])
    log.warning(
        f"{dataset}: only {covered['tokens']:.1%} of the tokens have a vector. The commonest "
        f"words without one are {examples}. "
        + (" ".join(hints) or "Check that `vectors` suits the texts' language and letter case.")
    )
