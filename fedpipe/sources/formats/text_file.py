"""Reads the lines of a user's text file, and reports bad rows with their file and line."""

import codecs
import io
import json
import logging
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import webencodings

from fedpipe.errors import FedpipeError
from fedpipe.options import Choice, Option, Options, Text
from fedpipe.sources.archives.members import MAX_LINE_BYTES, Member
from fedpipe.sources.archives.signatures import refuse_other_format
from fedpipe.sources.labels import MAPPED_TO_NULL

log = logging.getLogger(__name__)

EMPTY = "empty row"

# Numbers stay as they were written, so that they read as the same cells of a CSV file would.
_JSON = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda name: None, strict=False
)


class _Encoding(Text):
    def parse(self, value: Any) -> str:
        try:
            name = codecs.lookup(super().parse(value)).name
            "a".encode(name)  # zip and rot13 are codecs too
        except LookupError as error:
            raise ValueError(value) from error
        return name


READING_OPTIONS: Options = {
    "encoding": Option(
        _Encoding("the name of an encoding, such as utf-8, cp1252 or utf-16"),
        "The file's text encoding.",
        "utf-8",
    ),
    "encoding_errors": Option(
        Choice("strict", "replace", "ignore", "backslashreplace"),
        "How to handle bytes that are not valid in `encoding`, as in Python's open().",
        "strict",
    ),
    "bad_rows": Option(
        Choice("error", "drop"),
        "Whether a row that cannot be read stops the build, or is left out and counted.",
        "error",
    ),
}


@dataclass
class TextFile:
    """A text file being read. `dropped` counts rows by reason, for all files of the source."""

    member: Member
    options: Mapping[str, Any]
    dropped: Counter[str]

    def at(self, line: int) -> str:
        """Return the file's location and a line number, to start a message with."""
        return f"{self.member.label}, line {line}"

    def reject(self, line: int, reason: str, message: str) -> None:
        """Raise for an unreadable row; with `bad_rows: drop`, count it under `reason` instead."""
        if self.options["bad_rows"] != "drop":
            raise FedpipeError(
                f"{self.at(line)}: {message} To leave such rows out, set `bad_rows: drop`."
            )
        self.dropped[reason] += 1

    def lines(self, newline: str = "") -> Iterator[str]:
        """Yield the lines with their endings: LF, CRLF or CR, or only `newline` if it is set."""
        advice = (
            "Set `encoding` (older corpora and Excel's CSV are often cp1252), or "
            "`encoding_errors: replace`."
        )
        encoding, errors = self.options["encoding"], self.options["encoding_errors"]
        return text_lines(self.member, encoding, errors, newline, advice)


def text_lines(
    member: Member,
    encoding: str = "utf-8",
    errors: str = "strict",
    newline: str = "",
    advice: str = "Save it again in that encoding.",
) -> Iterator[str]:
    """Yield a file's lines with their endings, and without byte order marks.

    `encoding`, `errors` and `newline` are as in `open`. `advice` ends the message for bytes that
    cannot be decoded.
    """
    number = 1
    with member.open() as stream:
        refuse_other_format(member, stream.peek(), "a text file")
        if encoding == "utf-8":  # the default, which a byte order mark overrules
            encoding = webencodings.decode(stream.peek(3)[:3], encoding, "ignore")[1].name
        text = io.TextIOWrapper(stream, encoding, errors, newline=newline)
        try:
            while line := text.readline(MAX_LINE_BYTES + 1):
                if len(line) > MAX_LINE_BYTES:
                    raise FedpipeError(
                        f"{member.label}, line {number}: longer than the limit of "
                        f"{MAX_LINE_BYTES:,} characters. Each row needs a line of its own."
                    )
                yield line.removeprefix("\ufeff")  # also where two files were joined
                number += 1
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):  # in a chunk that starts in this line
                number += len(error.object[: error.start + 1].splitlines()[1:])
            raise FedpipeError(
                f"{member.label}, line {number}: not {encoding} text. {advice}"
            ) from error


def warn_of_dropped(dropped: Counter[str], harmless: Container[str] = ()) -> None:
    """Log how many rows were dropped for each reason, unless that is asked for or `harmless`."""
    for reason, count in (+dropped).items():
        if reason not in (EMPTY, MAPPED_TO_NULL) and reason not in harmless:
            log.warning(f"{count:,} row(s) left out: {reason}.")


class JsonError(Exception):
    """A line is not valid JSON."""


def json_value(line: str) -> Any:
    """Parse one line of JSON. Numbers are returned as strings, and NaN and Infinity as None."""
    try:
        return _JSON.decode(line)
    except (json.JSONDecodeError, RecursionError) as error:
        raise JsonError(getattr(error, "msg", "nested too deeply")) from error
