"""Groups rows into blocks that are large enough to be fast and small enough for memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from fedpipe.sources.raw import Rows

_BLOCK_BYTES = 8 << 20
_BLOCK_ROWS = 4096
_BLOCK_SIZE = 1 << 20  # characters or numbers

Row = TypeVar("Row")


def rows_per_block(row_bytes: int) -> int:
    """Return how many rows of `row_bytes` bytes each make one block."""
    return max(1, _BLOCK_BYTES // max(1, row_bytes))


def in_blocks(
    rows: Iterable[Row], size: Callable[[Row], int], most: int = _BLOCK_ROWS
) -> Iterator[list[Row]]:
    """Yield `rows` in lists, each limited in its number of rows and in their total `size`."""
    block, filled = [], 0
    for row in rows:
        block.append(row)
        filled += size(row)
        if len(block) == most or filled >= _BLOCK_SIZE:
            yield block
            block, filled = [], 0
    if block:
        yield block


def text_blocks(part: str, rows: Iterable[tuple[Any, ...]]) -> Iterator[Rows]:
    """Yield blocks of `part` from rows of the form (label, user or None, text[, second text])."""
    for block in in_blocks(rows, lambda row: len(row[2]) + len(row[-1])):
        labels, users, *texts = zip(*block, strict=True)
        yield Rows(part, labels, None if users[0] is None else users, texts=tuple(texts))
