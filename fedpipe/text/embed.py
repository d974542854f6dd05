"""The embedding matrix of a vocabulary, and how well the vocabulary covers the texts."""

import heapq
import logging
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.randomness import derive_seed, keyed_bits
from fedpipe.text.vocab import PAD, Vocab

log = logging.getLogger(__name__)

LOW_COVERAGE = 0.95
_USELESS_COVERAGE = 0.5
_FEW_TOKENS = 50  # so few may all be unknown by chance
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


def known_in_lower_case(words: Iterable[str], known: Container[str]) -> list[str]:
    """Return the `words` that take their lower case's vector: none, if the vectors are cased.

    Cased vectors know most capitalised words as they are written.
    """
    capitalised = [word for word in words if word != word.lower() and word.lower() in known]
    lacking = [word for word in capitalised if word not in known]
    return lacking if 2 * len(lacking) >= len(capitalised) else []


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


def check_coverage(
    covered: dict[str, Any], missing: Counter[str], tokenizer: str, is_meant: bool
) -> None:
    """Warn if many tokens have no vector. Raise if most have none, unless that `is_meant`."""
    if covered["tokens"] >= LOW_COVERAGE:
        return
    marked = (n for word, n in missing.items() if word.strip(".,;:!?\"'()") not in (word, ""))
    hint = "Check that `vectors` suits the texts' language."
    if tokenizer == "whitespace" and 5 * sum(marked) >= missing.total():
        hint = "Many have punctuation attached: `tokenizer: treebank` separates it."
    examples = ", ".join(repr(word[:30]) for word, _ in covered["missing"][:5])
    message = (
        f"{covered['tokens']:.1%} of the tokens have a vector. The commonest words without one are "
        f"{examples}. {hint}"
    )
    if covered["tokens"] < _USELESS_COVERAGE and missing.total() > _FEW_TOKENS and not is_meant:
        raise FedpipeError(f"only {message} To go on all the same, set `unknown_words`.")
    log.warning(f"Only {message}")
