"""Reads the lines of a user's text file, and reports bad rows with their file and line."""

import codecs
import io
import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from fedpipe.errors import FedpipeError
from fedpipe.options import Option, Options
from fedpipe.sources.archives.members import MAX_LINE_BYTES, Member
from fedpipe.sources.archives.signatures import refuse_other_format
from fedpipe.sources.labels import MAPPED_TO_NULL
from fedpipe.sources.recorded import record_count

log = logging.getLogger(__name__)

EMPTY, TITLE, REPEATED_HEADER = "empty row", "above the header", "repeated header"

_BYTES_AT_ONCE = 1 << 16


def _codec(encoding: str) -> str:
    try:
        name = codecs.lookup(encoding).name
        "a".encode(name)  # zip and rot13 are codecs too
    except LookupError as error:
        raise ValueError(encoding) from error
    return name


READING_OPTIONS: Options = {
    "encoding": Option(
        Annotated[
            str, AfterValidator(_codec), "the name of an encoding, such as utf-8, cp1252 or utf-16"
        ],
        "The file's text encoding.",
        "utf-8",
    ),
    "encoding_errors": Option(
        Literal["strict", "replace", "ignore", "backslashreplace"],
        "How to handle bytes that are not valid in `encoding`, as in Python's open().",
        "strict",
    ),
    "bad_rows": Option(
        Literal["error", "drop"],
        "Whether a row that cannot be read stops the build, or is left out and counted.",
        "error",
    ),
}


@dataclass
class TextFile:
    """A text file being read. `dropped` counts rows by reason, for all files of the source.

    `options` may lack any of the READING_OPTIONS.
    """

    member: Member
    options: Mapping[str, Any] = field(default_factory=dict)
    dropped: Counter[str] = field(default_factory=Counter)
    unit: str = "line"  # what messages call a position in the file

    def at(self, line: int) -> str:
        """Return the file's location and a line number, to start a message with."""
        return f"{self.member.label}, {self.unit} {line}"

    def reject(self, line: int, reason: str, message: str) -> None:
        """Raise for an unreadable row; with `bad_rows: drop`, count it under `reason` instead."""
        if self.options.get("bad_rows") != "drop":
            advice = " To leave such rows out, set `bad_rows: drop`." * ("bad_rows" in self.options)
            raise FedpipeError(f"{self.at(line)}: {message}{advice}")
        self.dropped[reason] += 1

    def lines(self, newline: str = "") -> Iterator[str]:
        """Yield the lines with their endings: LF, CRLF or CR, or only `newline` if it is set."""
        return chain.from_iterable(io.StringIO(text, newline) for text in self.chunks(0, newline))

    def chunks(self, size: int, newline: str = "") -> Iterator[str]:
        """Yield the text in whole lines, at least `size` characters at a time."""
        pieces, filled, line = list[str](), 0, 1
        try:
            for text in self.decoded():
                end = text.rfind("\n") + 1 or (0 if newline else text.rfind("\r", 0, -1) + 1)
                if end and filled + end >= size:
                    chunk = _joined([*pieces, text[:end]])
                    pieces, filled, line = [text[end:]], len(text) - end, line + count_lines(chunk)
                    yield chunk
                elif (filled := filled + len(text)) > MAX_LINE_BYTES + size:
                    raise FedpipeError(
                        f"{self.at(line + count_lines(''.join(pieces)))}: longer than the limit of "
                        f"{MAX_LINE_BYTES:,} characters. Each row needs a line of its own."
                    )
                else:
                    pieces.append(text)
        except UnicodeError as error:
            line += count_lines("".join(pieces))
            if isinstance(error, UnicodeDecodeError):
                line += error.object.count(b"\n", 0, error.start)
            advice = "Save it again in that encoding."
            if "encoding_errors" in self.options:
                advice = (
                    "Set `encoding` (older corpora and Excel's CSV are often cp1252), or "
                    "`encoding_errors: replace`."
                )
            encoding = self.options.get("encoding", "utf-8")
            raise FedpipeError(f"{self.at(line)}: not {encoding} text. {advice}") from error
        if filled:
            yield _joined(pieces)

    def decoded(self) -> Iterator[str]:
        """Yield the text, in `encoding` or as a byte order mark says, and count what is damaged."""
        import webencodings  # here, as training imports this file and can do without

        name, damaged = self.options.get("encoding", "utf-8"), 0
        handle = codecs.lookup_error(errors := self.options.get("encoding_errors", "strict"))

        def counting(error: Any) -> Any:
            nonlocal damaged
            damaged += error.end - error.start
            return handle(error)

        if errors != "strict":
            codecs.register_error(errors := f"fedpipe-{id(counting)}", counting)
        with self.member.open() as stream:
            refuse_other_format(self.member, stream.peek(), "a text file")
            reads = iter(partial(stream.read, _BYTES_AT_ONCE), b"")
            encoding = webencodings.Encoding(name, codecs.lookup(name))
            yield from webencodings.iter_decode(reads, encoding, errors)[0]
        if damaged:
            record_count("replaced_bytes", self.member.name, damaged)
            log.info(f"{self.member.label}: {damaged:,} bytes are not {name}, and were replaced.")


def _joined(pieces: list[str]) -> str:
    """Where files were concatenated, a line starts with the later one's byte order mark."""
    return "".join(pieces).replace("\n\ufeff", "\n").removeprefix("\ufeff")


def count_lines(text: str) -> int:
    """Return the number of line endings."""
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def warn_of_dropped(dropped: Counter[str]) -> None:
    """Log how many rows were dropped for each reason, unless that was asked for or is harmless."""
    for reason, count in (+dropped).items():
        if reason not in (EMPTY, TITLE, REPEATED_HEADER, MAPPED_TO_NULL):
            log.warning(f"{count:,} row(s) left out: {reason}.")
