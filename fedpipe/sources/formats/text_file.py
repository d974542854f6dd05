"""A user's text file being read: its encoding, its lines, and faults that name them."""

import codecs
import io
import json
import logging
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.options import Choice, Option, Options, Text
from fedpipe.sources.archives.members import MAX_LINE_BYTES, Member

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
        "How the file's bytes stand for characters.",
        "utf-8",
    ),
    "encoding_errors": Option(
        Choice("strict", "replace", "ignore", "backslashreplace"),
        "What becomes of bytes that are not in `encoding`, as in Python's open().",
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
    """`dropped` belongs to the whole source."""

    member: Member
    options: Mapping[str, Any]
    dropped: Counter[str]

    def at(self, line: int) -> str:
        return f"{self.member.label}, line {line}"

    def reject(self, line: int, reason: str, message: str) -> None:
        """Stop at a row that cannot be read, or count it if `bad_rows` says so."""
        if self.options["bad_rows"] != "drop":
            raise FedpipeError(
                f"{self.at(line)}: {message} To leave such rows out, set `bad_rows: drop`."
            )
        self.dropped[reason] += 1

    def lines(self, newline: str = "") -> Iterator[str]:
        """The lines with their ends: LF, CRLF or CR, unless `newline` names the only one."""
        remedy = (
            "Set `encoding` (older corpora and Excel's CSV are often cp1252, and its Unicode Text "
            "is utf-16), or `encoding_errors: replace`."
        )
        encoding, errors = self.options["encoding"], self.options["encoding_errors"]
        return text_lines(self.member, encoding, errors, newline, remedy)


def text_lines(
    member: Member,
    encoding: str = "utf-8",
    errors: str = "strict",
    newline: str = "",
    remedy: str = "Save it again in that encoding.",
) -> Iterator[str]:
    """The lines with their ends. The middle three arguments are as in `open`."""
    number = 1
    with member.open() as stream:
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
                f"{member.label}, line {number}: not {encoding} text. {remedy}"
            ) from error


def warn_of_dropped(dropped: Counter[str], harmless: Container[str] = ()) -> None:
    for reason, count in (+dropped).items():
        if reason != EMPTY and reason not in harmless:
            log.warning(f"{count:,} row(s) left out: {reason}.")


class JsonError(Exception):
    pass


def json_value(line: str) -> Any:
    try:
        return _JSON.decode(line)
    except (json.JSONDecodeError, RecursionError) as error:
        raise JsonError(getattr(error, "msg", "nested too deeply")) from error
