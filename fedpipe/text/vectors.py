"""Word vectors from text files in the layouts of GloVe, word2vec and fastText.

Lines are handled as bytes. Real files hold tokens that are a no-break space, U+0085 or not UTF-8,
and `str.split` would take those for gaps.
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

MAX_DIMENSIONS = 1 << 16

_BLOCK_BYTES = 1 << 18
_SPACE = ord(" ")
_NUMBER = re.compile(rb"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|nan|inf)", re.I)
_FRACTION = re.compile(rb"[+-]?\d*\.\d+(e[+-]?\d+)?", re.I)
_HEADER = re.compile(rb"\d+ +(\d{1,9})")
_LONE_CR = re.compile(rb"\d ?\r")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_LAYOUT = "Each line must be a word and its numbers, with spaces between them."

# Its number, its start and end in a block, and whether it has just a space before each number.
_Line = tuple[int, int, int, bool]


@dataclass(frozen=True)
class Vectors:
    words: list[str]
    table: np.ndarray  # float32, a row for each of `words`
    rows_read: int


def choose_member(paths: Iterable[Path], name: str | None) -> Member:
    """The one file of vectors: that which `name` names, with or without its folder."""
    paths = list(paths)

    def is_named(member: Member) -> bool:
        typed = unpacked((name or "").replace("\\", "/").lower())
        return not name or typed in (unpacked(member.name.lower()), member.basename)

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
    """The vectors of those `words` that have one, in the order of `words`.

    The length of every row is checked, but only the wanted rows' numbers are read. Of two rows
    for one word the first counts, as files are sorted by frequency.
    """
    wanted = {word.encode(): word for word in words}
    found: dict[str, np.ndarray] = {}
    dimensions, first = _start(member)
    rows_read = 0
    for block, rows in _blocks(member, dimensions):
        for number, start, end, is_plain in rows:
            if number < first:
                continue
            if is_plain:
                token = block[start : block.find(b" ", start)]
            elif line := block[start:end].rstrip(b" \r"):
                token = _odd_token(line, dimensions, member, number)
            else:
                continue
            rows_read += 1
            if token in wanted:
                text = block[start + len(token) : end]
                found[wanted.pop(token)] = _numbers(text, dimensions, member, number)
    kept = [word for word in words if word in found]
    table = np.array([found[word] for word in kept], np.float32).reshape(-1, dimensions)
    return Vectors(kept, table, rows_read)


def _blocks(member: Member, dimensions: int) -> Iterator[tuple[bytes, Iterable[_Line]]]:
    """Runs of whole lines. numpy counts their spaces far faster than `bytes.count`."""
    number = 1
    with member.open() as stream:
        while block := stream.read(_BLOCK_BYTES):
            rest = stream.readline(MAX_LINE_BYTES + 1)
            if len(rest) > MAX_LINE_BYTES:
                number += block.count(b"\n")
                fault = f"longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
                raise FedpipeError(f"{member.label}, line {number}: {fault}. {_LAYOUT}")
            block = _tidied(block + rest + (b"" if rest.endswith(b"\n") else b"\n"), number)
            codes = np.frombuffer(block, np.uint8)
            ends = np.flatnonzero(codes == ord("\n"))
            starts = np.concatenate([[0], ends[:-1] + 1])
            is_space = (codes == _SPACE).view(np.uint8)
            spaces = np.add.reduceat(is_space, starts, dtype=np.uint8)
            ends -= codes[ends - 1] == ord("\r")
            trailing = codes[ends - 1] == _SPACE  # as in word2vec and fastText
            plain = (spaces - trailing == dimensions % 256) & (codes[ends - trailing - 1] > _SPACE)
            # Sums in one byte are the quickest, but they wrap. The block's total does not.
            plain &= np.count_nonzero(is_space) - trailing.sum() == dimensions * len(ends)
            yield block, zip(count(number), starts.tolist(), ends.tolist(), plain.tolist())
            number += len(ends)


def _tidied(text: bytes, number: int) -> bytes:
    return (text.removeprefix(codecs.BOM_UTF8) if number == 1 else text).replace(b"\t", b" ")


def _start(member: Member) -> tuple[int, int]:
    """The length of a vector, and the line of the first: after the header, if there is one."""
    with member.open() as stream:
        lines = enumerate(iter(partial(stream.readline, MAX_LINE_BYTES), b""), 1)
        tidied = ((number, _tidied(line, number).rstrip(b" \r\n")) for number, line in lines)
        top = list(islice(filter(itemgetter(1), tidied), 2))
    # The header's count of rows is not used: it is wrong in any file that was cut down.
    header = _HEADER.fullmatch(top[0][1]) if top else None
    if not (rows := top[1:] if header else top):
        raise FedpipeError(f"{member.label} holds no vectors. Check the `source` of `vectors`.")
    number, line = rows[0]
    if _LONE_CR.search(line):
        fault = "a carriage return alone ends its lines. Save the file with LF or CRLF"
        raise _bad_row(fault, line, member, number)
    fields = line.rsplit(None, MAX_DIMENSIONS + 1)[1:]
    numbers = len(list(takewhile(_NUMBER.fullmatch, reversed(fields))))
    dimensions = int(header[1]) if header else numbers
    if not 0 < dimensions <= min(numbers, MAX_DIMENSIONS):
        expected = f"the header says {dimensions}" if header else f"1 to {MAX_DIMENSIONS:,} fit"
        raise _bad_row(f"it ends in {numbers:,} numbers, and {expected}", line, member, number)
    return dimensions, number


def _odd_token(line: bytes, dimensions: int, member: Member, number: int) -> bytes:
    """The token of a row that has too few or too many spaces: all before its last numbers."""
    token, *numbers = line.rsplit(None, dimensions)
    if len(numbers) == dimensions - 1 and line[:1].isspace():
        return b""
    if len(numbers) < dimensions:
        fault = f"it has {len(numbers)} numbers, not {dimensions}. The file may be cut short"
        raise _bad_row(fault, line, member, number)
    if any(map(_FRACTION.fullmatch, token.split(None, MAX_DIMENSIONS)[1:])):
        raise _bad_row(f"it has more than {dimensions} numbers", line, member, number)
    return token


def _numbers(text: bytes, dimensions: int, member: Member, number: int) -> np.ndarray:
    try:
        values = np.fromiter(map(float, text.split()), np.float64, dimensions)
    except ValueError:
        raise _bad_row(f"it does not end in {dimensions} numbers", text, member, number) from None
    if not np.abs(values).max() <= np.finfo(np.float32).max:
        raise _bad_row("it holds a NaN, or a number too large for float32", text, member, number)
    return values.astype(np.float32)


def _bad_row(fault: str, line: bytes, member: Member, number: int) -> FedpipeError:
    # Binary numbers can hold a line feed anywhere, so one line of them may be too short to tell.
    with member.open() as stream:
        head = stream.read(4096)
    if _CONTROL.search(head):
        return FedpipeError(
            f"{member.label} is not UTF-8 text. The binary formats of word2vec and fastText are "
            "not read: take the .vec or .txt edition, or write one with gensim's "
            "save_word2vec_format(binary=False)."
        )
    shown = line[:40].decode(errors="replace").strip()
    return FedpipeError(f"{member.label}, line {number} ({shown!r}...): {fault}. {_LAYOUT}")
