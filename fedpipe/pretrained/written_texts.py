"""Texts as they were written, in the arrays that hold token ids elsewhere: here, UTF-8 bytes."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedpipe.store.ragged import Ragged

_TEXTS_AT_ONCE = 1024


def as_bytes(items: Sequence[str] | Sequence[bytes]) -> Ragged:
    # JSON may hold half of an emoji, which neither UTF-8 nor any tokenizer takes.
    encoded = [one.encode(errors="replace") if isinstance(one, str) else one for one in items]
    return Ragged.from_sizes(np.frombuffer(b"".join(encoded), np.uint8), [*map(len, encoded)])


def as_text(values: np.ndarray) -> str:
    return values.astype(np.uint8, copy=False).tobytes().decode()


def text_blocks(texts: Ragged) -> Iterator[list[str]]:
    """Yield all texts in order, a few at a time."""
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        block = Ragged(texts.values, texts.offsets[start : start + _TEXTS_AT_ONCE + 1])
        yield list(map(as_text, block))
