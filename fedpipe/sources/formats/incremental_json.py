"""Parses a large JSON file incrementally, with limits on nesting and on the size of a value."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import webencodings

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.members import MAX_LINE_BYTES, Member

MAX_VALUE_BYTES = 512 << 20
MAX_DEPTH = 100


def parse_incrementally(
    member: Member, kind: Literal["items", "kvitems", "parse"], *prefix: str
) -> Iterator[Any]:
    """Yield what `ijson.items`, `ijson.kvitems` or `ijson.parse` would yield for the file."""
    import ijson

    parsed = ijson.sendable_list()
    # Without use_float, a number of thousands of digits crashes the interpreter.
    parser = getattr(ijson, f"{kind}_coro")(parsed, *prefix, use_float=True)
    unfinished, tracker = 0, _LimitTracker()
    with member.open() as stream:
        # The parser starts a long string afresh with each chunk, so chunks must grow with it.
        reads = iter(lambda: stream.read(min(max(1 << 16, unfinished // 4), 1 << 23)), b"")
        try:
            texts, _ = webencodings.iter_decode(reads, "utf-8", "strict")  # or as a BOM says
            for chunk in map(str.encode, texts):
                tracker.add(chunk)
                if tracker.deepest > MAX_DEPTH or tracker.string_bytes > MAX_LINE_BYTES:
                    raise FedpipeError(
                        f"{member.label} is over the limit of {MAX_DEPTH} nested levels, or of "
                        f"{MAX_LINE_BYTES >> 20} MiB for one text. Check `source` and `format`."
                    )
                parser.send(chunk)
                unfinished = 0 if parsed else unfinished + len(chunk)
                if unfinished > MAX_VALUE_BYTES:
                    raise FedpipeError(
                        f"{member.label}: one user or row is over the limit of "
                        f"{MAX_VALUE_BYTES >> 20} MiB. Spread a user's rows over several files."
                    )
                yield from parsed
                parsed.clear()
            parser.close()
        except (ijson.JSONError, UnicodeDecodeError) as error:
            cause = error.args[0] if isinstance(error, ijson.JSONError) else "a text is not UTF-8"
            text = cause.decode(errors="replace") if isinstance(cause, bytes) else cause
            raise FedpipeError(
                f"{member.label} is not one whole JSON value in UTF-8 ({text.splitlines()[0]}). "
                "Correct it, or make it again. JSON has no NaN or Infinity: write null for those."
            ) from error
    yield from parsed


class _LimitTracker:
    """Tracks the deepest nesting so far, and the bytes of the chunks that one open string spans.

    ijson limits neither, and its memory grows with the square of the depth.
    """

    _PLAIN = bytes(set(range(256)) - set(b'"[]{}'))

    def __init__(self) -> None:
        self.deepest = self.string_bytes = self._depth = self._quotes = 0
        self._escape = b""

    def add(self, chunk: bytes) -> None:
        text = (self._escape + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if text.endswith(b"\\") else b""
        marks = np.frombuffer(text.translate(None, self._PLAIN) + b" ", "S1")
        quotes = self._quotes + np.cumsum(marks == b'"')
        steps = np.isin(marks, (b"[", b"{")).astype(np.int8) - np.isin(marks, (b"]", b"}"))
        depths = self._depth + np.cumsum(steps * (quotes % 2 == 0))
        in_one_string = self._quotes % 2 and quotes[-1] == self._quotes
        self.string_bytes = self.string_bytes + len(chunk) if in_one_string else 0
        self.deepest = max(self.deepest, int(depths.max()))
        self._depth, self._quotes = int(depths[-1]), int(quotes[-1])
