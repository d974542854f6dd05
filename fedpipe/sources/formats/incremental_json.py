"""Parses a large JSON file incrementally, through ijson."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, Literal

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.memory import each_capped
from fedpipe.sources.formats.text_file import TextFile

# ijson does not survive a failed allocation of its own, so a value must stay well under the cap.
_ALWAYS_ALLOWED_BYTES = 64 << 20
_MAX_INFLATION_RATIO = 30
_REMEDY = "Correct it, or make it again. JSON has no NaN or Infinity: write null for those."


def parse_incrementally(
    file: TextFile, kind: Literal["items", "kvitems", "parse"], *prefix: str
) -> Iterator[Any]:
    """Yield what `ijson.items`, `ijson.kvitems` or `ijson.parse` would yield for the file."""
    import ijson

    parsed = ijson.sendable_list()
    # Without use_float, a number of thousands of digits crashes the interpreter.
    parser = getattr(ijson, f"{kind}_coro")(parsed, *prefix, use_float=True)
    limit = max(_ALWAYS_ALLOWED_BYTES, _MAX_INFLATION_RATIO * file.member.size)

    def values() -> Iterator[list[Any]]:
        chunk, unfinished = bytearray(), 0
        for text in file.decoded():
            chunk += text.encode()
            # The parser starts a long string afresh with each chunk, so chunks must grow with it.
            if len(chunk) > unfinished // 2:
                parser.send(bytes(chunk))
                chunk, unfinished = bytearray(), 0 if parsed else unfinished + len(chunk)
                if parsed:
                    yield parsed
                    parsed.clear()
                elif unfinished > limit:
                    raise FedpipeError(
                        f"{file.member.label}: one user or row is over the limit of {limit:,} "
                        "bytes. If you trust the file, unpack it and name the result instead."
                    )
        if chunk:
            parser.send(bytes(chunk))
        parser.close()
        yield parsed

    return chain.from_iterable(each_capped(values(), file.member, "one JSON value", _REMEDY))
