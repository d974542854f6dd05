"""Reading word vectors from text files in the layouts of GloVe, word2vec and fastText, or as CSV.

Lines are handled as bytes. Real files hold tokens that are a no-break space, U+0085 or not UTF-8,
and `str.split` would take such tokens for separators.
"""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, islice, takewhile
from operator import itemgetter
from pathlib import Path

import numpy as np

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.sources.archives.members import MAX_LINE_BYTES, Member, members, unpacked
from fedpipe.sources.archives.signatures import refuse_other_format
from fedpipe.sources.numbers import LARGEST

MAX_DIMENSIONS = 1 << 16

_BLOCK_BYTES = 1 << 18
_SPACE = ord(" ")
_NUMBER = re.compile(rb"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|nan|inf)", re.I)
_FRACTION = re.compile(rb"[+-]?\d*\.\d+(e[+-]?\d+)?", re.I)
_HEADER = re.compile(rb"\d+ +(\d{1,9})")
_QUOTED_WORD = re.compile(rb'"[^" ]+"')
_LONE_CR = re.compile(rb"\d ?\r")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_SEPARATORS = b",", b";"
_LAYOUT_HINT = "Each line must be a word and its numbers, with spaces or commas between them."

# A line's number, its start and end in its block, and whether the line is regular: a word, and then
# exactly one space before each number.
_Line = tuple[int, int, int, bool]


@dataclass(frozen=True)
class Vectors:
    words: list[str]
    table: np.ndarray  # float32, shape `(len(words), embed_dim)`
    rows_read: int  # all vectors in the file, wanted or not


def choose_member(paths: Iterable[Path], name: str | None) -> Member:
    """Return the file of vectors among `paths` and the archives there.

    `name`, with or without its folder, selects the file. Without `name`, there must be only one.
    """
    paths = list(paths)

    def is_named(member: Member) -> bool:
        wanted = unpacked((name or "").replace("\\", "/").lower())
        return not name or wanted in (unpacked(member.name.lower()), member.basename)

    found = members(paths, is_named)
    if len(found) == 1:
        return found[0]
    names = [member.name for member in (found or members(paths))[:20]]
    where = ", ".join(map(str, paths))
    if not names:
        raise FedpipeError(f"{where} holds no file. Check the `source` of `vectors`.")
    if not found:
        raise FedpipeError(f"{where}: {unknown_name('`member`', name, names)}")
    raise FedpipeError(
        f"{where} holds {len(found):,} files: {', '.join(names)}. Choose one, as in "
        f"`vectors: {{source: ..., member: {names[0]}}}`."
    )


def read_vectors(member: Member, words: Sequence[str]) -> Vectors:
    """Return the vectors that the file has for `words`, in the order of `words`.

    The length of every row is checked, but only the wanted rows' numbers are parsed. Of two rows
    for one word the first counts, as files are sorted by frequency.
    """
    found: dict[str, np.ndarray] = {}
    top, quote = _first_lines(member), b""
    if separated := _Separated.find(top):
        dimensions, first = separated.dimensions, separated.first
    else:
        dimensions, first = _spaced_layout(top, member)
        quote = b'"' * all(_QUOTED_WORD.match(line) for _, line in top)  # as R writes them
    wanted = {quote + word.encode() + quote: word for word in words}
    rows_read = 0
    for block, rows in _read_blocks(member, dimensions):
        for line_number, start, end, is_regular in rows:
            if line_number < first:
                continue
            if separated:
                if not (line := block[start:end]).strip(separated.separator + b" \r"):
                    continue
                token, text = separated.split(line, member, line_number)
            elif is_regular:
                token = block[start : block.find(b" ", start)]
            elif (line := block[start:end].rstrip(b" \r")).strip():
                token = _irregular_token(line, dimensions, member, line_number)
            else:
                continue
            rows_read += 1
            if token in wanted:
                text = text if separated else block[start + len(token) : end]
                found[wanted.pop(token)] = _parse_vector(text, dimensions, member, line_number)
    kept = [word for word in words if word in found]
    table = np.array([found[word] for word in kept], np.float32).reshape(-1, dimensions)
    return Vectors(kept, table, rows_read)


def _read_blocks(member: Member, dimensions: int) -> Iterator[tuple[bytes, Iterable[_Line]]]:
    """Yield blocks of whole lines, each with a `_Line` for every line.

    numpy counts the spaces of a whole block far faster than `bytes.count` does line by line.
    """
    line_number = 1
    with member.open() as file:
        while block := file.read(_BLOCK_BYTES):
            rest = file.readline(MAX_LINE_BYTES + 1)
            if len(rest) > MAX_LINE_BYTES:
                line_number += block.count(b"\n")
                problem = f"longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
                raise FedpipeError(f"{member.label}, line {line_number}: {problem}. {_LAYOUT_HINT}")
            block = _normalize(block + rest + (b"" if rest.endswith(b"\n") else b"\n"), line_number)
            codes = np.frombuffer(block, np.uint8)
            ends = np.flatnonzero(codes == ord("\n"))
            starts = np.concatenate([[0], ends[:-1] + 1])
            is_space = (codes == _SPACE).view(np.uint8)
            spaces = np.add.reduceat(is_space, starts, dtype=np.uint8)
            ends -= codes[ends - 1] == ord("\r")
            trailing = codes[ends - 1] == _SPACE  # as in word2vec and fastText
            regular = (spaces - trailing == dimensions % 256) & (
                codes[ends - trailing - 1] > _SPACE
            )
            # uint8 sums are the fastest, but overflow, so the block's exact total is checked too.
            regular &= np.count_nonzero(is_space) - trailing.sum() == dimensions * len(ends)
            yield block, zip(count(line_number), starts.tolist(), ends.tolist(), regular.tolist())
            line_number += len(ends)


def _normalize(text: bytes, line_number: int) -> bytes:
    """Return `text` with spaces for tabs, and without the byte order mark of line 1."""
    return (text.removeprefix(codecs.BOM_UTF8) if line_number == 1 else text).replace(b"\t", b" ")


def _first_lines(member: Member) -> list[tuple[int, bytes]]:
    """Return the first two lines that are not empty, with their numbers."""
    with member.open() as file:
        lines = enumerate(iter(partial(file.readline, MAX_LINE_BYTES), b""), 1)
        normalized = (
            (line_number, _normalize(line, line_number).rstrip(b" \r\n"))
            for line_number, line in lines
        )
        return list(islice(filter(itemgetter(1), normalized), 2))


@dataclass(frozen=True)
class _Separated:
    """The layout of a file with commas or semicolons between its numbers."""

    separator: bytes
    space_after_word: bool  # as in "the 0.5, 0.7"
    dimensions: int
    first: int  # the first vector's line

    @classmethod
    def find(cls, top: list[tuple[int, bytes]]) -> "_Separated | None":
        for separator in _SEPARATORS:
            for line_number, line in top:
                word, *fields = _fields(line, separator, MAX_DIMENSIONS)
                numbers = len(list(takewhile(_NUMBER.fullmatch, reversed(fields))))
                # pandas numbers the columns in its header, and R names them.
                numbered = fields == [b"%d" % column for column in range(len(fields))]
                if fields and (numbered or not (numbers or _FRACTION.search(line[:1024]))):
                    continue
                _, space, last = word.rpartition(b" ")
                spaced = numbers == len(fields) and bool(space and _NUMBER.fullmatch(last))
                # One number proves nothing: "the 0,5 0,7" has decimal commas.
                if numbers + spaced >= 2 and numbers < MAX_DIMENSIONS and not _LONE_CR.search(line):
                    return cls(separator, spaced, numbers + spaced, line_number)
                break
        return None

    def split(self, line: bytes, member: Member, line_number: int) -> tuple[bytes, bytes]:
        """Return a line's token, which may hold the separator, and its numbers with spaces."""
        token, *numbers = _fields(line, self.separator, self.dimensions - self.space_after_word)
        if self.space_after_word:
            token, _, number = token.rpartition(b" ")
            token, numbers = token.rstrip(b" "), [number, *numbers]
        problem = None
        if len(numbers) != self.dimensions or not all(numbers):
            problem = f"it does not have {self.dimensions} numbers"
        elif any(map(_FRACTION.fullmatch, token.replace(self.separator, b" ").split()[1:])):
            problem = f"it has more than {self.dimensions} numbers"
        if problem:
            raise _bad_row(problem, line, member, line_number)
        if len(token) > 2 and token[:1] == token[-1:] == b'"':
            token = token[1:-1].replace(b'""', b'"')
        return token, b" ".join(numbers)


def _fields(line: bytes, separator: bytes, splits: int) -> list[bytes]:
    fields = line.rstrip(b" \r").removesuffix(separator).rsplit(separator, splits)
    return [field.strip(b" ") for field in fields]


def _spaced_layout(top: list[tuple[int, bytes]], member: Member) -> tuple[int, int]:
    """Return the length of a vector, and the line number of the first vector after any header."""
    # The header's count of rows is not used: it is wrong in any file that was cut down.
    header = _HEADER.fullmatch(top[0][1]) if top else None
    has_names = bool(top) and _names_the_columns(top[0][1])
    if not (rows := top[1:] if header or has_names else top):
        raise FedpipeError(f"{member.label} holds no vectors. Check the `source` of `vectors`.")
    line_number, line = rows[0]
    if _LONE_CR.search(line):
        problem = "a carriage return alone ends its lines. Save the file with LF or CRLF"
        raise _bad_row(problem, line, member, line_number)
    fields = line.rsplit(None, MAX_DIMENSIONS + 1)[1:]
    numbers = len(list(takewhile(_NUMBER.fullmatch, reversed(fields))))
    dimensions = int(header[1]) if header else numbers
    if not 0 < dimensions <= min(numbers, MAX_DIMENSIONS):
        expected = f"the header says {dimensions}" if header else f"1 to {MAX_DIMENSIONS:,} fit"
        raise _bad_row(f"it ends in {numbers:,} numbers, and {expected}", line, member, line_number)
    if not header and any(_FRACTION.fullmatch(field.strip(b",;|")) for field in fields[:-numbers]):
        problem = "something other than a space stands between its numbers"
        raise _bad_row(problem, line, member, line_number)
    return dimensions, line_number


def _names_the_columns(line: bytes) -> bool:
    """Return whether `line` is the header that pandas or R puts above a matrix."""
    fields = line.split(None, MAX_DIMENSIONS)
    by_pandas = line.startswith(b" ") and fields == [b"%d" % k for k in range(len(fields))]
    return len(fields) > 1 and (by_pandas or all(map(_QUOTED_WORD.fullmatch, fields)))


def _irregular_token(line: bytes, dimensions: int, member: Member, line_number: int) -> bytes:
    """Return the token of a line with too few or too many spaces: all that precedes the vector."""
    token, *numbers = line.rsplit(None, dimensions)
    if len(numbers) == dimensions - 1 and line[:1].isspace():
        return b""
    if len(numbers) < dimensions:
        problem = f"it has {len(numbers)} numbers, not {dimensions}. The file may be cut short"
        raise _bad_row(problem, line, member, line_number)
    if any(map(_FRACTION.fullmatch, token.split(None, MAX_DIMENSIONS)[1:])):
        raise _bad_row(f"it has more than {dimensions} numbers", line, member, line_number)
    return token


def _parse_vector(text: bytes, dimensions: int, member: Member, line_number: int) -> np.ndarray:
    try:
        values = np.fromiter(map(float, text.split()), np.float64, dimensions)
    except ValueError:
        problem = f"it does not end in {dimensions} numbers"
        raise _bad_row(problem, text, member, line_number) from None
    if not np.abs(values).max() <= LARGEST:
        problem = "it holds a NaN, or a number too large for float32"
        raise _bad_row(problem, text, member, line_number)
    return values.astype(np.float32)


def _bad_row(problem: str, line: bytes, member: Member, line_number: int) -> FedpipeError:
    """Return the error for a malformed line, or for a binary file if the file looks binary."""
    # A binary file can have a line feed anywhere, so `line` may be too short to recognise one.
    with member.open() as file:
        head = file.read(4096)
    refuse_other_format(member, head, "a text file of word vectors")
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return FedpipeError(f"{member.label} is not UTF-8 text, but UTF-16. Save it as UTF-8.")
    if _CONTROL.search(head):
        return FedpipeError(
            f"{member.label} is not UTF-8 text. The binary formats of word2vec and fastText are "
            "not read: take the .vec or .txt edition, or write one with gensim's "
            "save_word2vec_format(binary=False)."
        )
    shown = line[:40].decode(errors="replace").strip()
    return FedpipeError(
        f"{member.label}, line {line_number} ({shown!r}...): {problem}. {_LAYOUT_HINT}"
    )
