"""Reads a table from Weka's ARFF, through SciPy."""

import re
from collections.abc import Iterator
from urllib.parse import quote, unquote

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.memory import capped
from fedpipe.sources.formats.cells import Block, Cells
from fedpipe.sources.formats.table.file import TableFile

_REMEDY = "Sparse rows and string attributes are not read: save such a table as CSV, with Weka."
_QUOTED = r"""'((?:\\.|[^'\\])*)'|"((?:\\.|[^"\\])*)\""""
_VALUE = re.compile(rf"""\s*(?:{_QUOTED}|([^,\t]*?))\s*(?:[,\t]|$)""")
_ATTRIBUTE = re.compile(rf"@attribute\s+(?:{_QUOTED}|([^\s{{]+))\s*(?:\{{(.*)\}}|(.*))", re.I)
_PLAIN = re.compile(r"[\w.,?+-]*", re.ASCII)


def read_arff(file: TableFile) -> Iterator[Block]:
    from scipy.io.arff import loadarff

    lines: list[int] = []
    with capped(file.member, "ARFF", _REMEDY):
        source = _Lines(file, lines)
        try:
            data, about = loadarff(source)
        except ValueError as error:
            raise FedpipeError(f"{file.at(source.number)}: {unquote(str(error))[:200]}.") from error
    header = list(map(unquote, about.names()))
    columns = []
    for index in file.columns.locate(header, file.member.label):
        values, kind = data[about.names()[index]], about.types()[index]
        if kind == "nominal":
            file.categorical.add(header[index])
            names, codes = np.unique(values, return_inverse=True)
            values = np.array([None if n == b"?" else unquote(n) for n in names], object)[codes]
        elif kind == "date":
            values = np.where(np.isnat(values), "", values.astype(str))
        columns.append(Cells(values.tolist()))
    yield Block(np.array(lines), columns)


class _Lines:
    """The file as SciPy can take it. The numbers of the rows' lines are added to `rows`.

    SciPy guesses the quoting from the first row, takes only ASCII, and ignores cells too many. So
    it gets names and values without quote marks, escaped as in a URL.
    """

    read = None  # how SciPy tells an open file from a path

    def __init__(self, file: TableFile, rows: list[int]) -> None:
        self._file, self._rows, self._lines = file, rows, enumerate(file.lines(), 1)
        self.number, self._width, self._in_data = 0, 0, False

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        self.number, line = next(self._lines)
        if (line := line.strip())[:1] in "%":
            return "\n"
        if self._in_data:
            if line.startswith("{"):
                raise ValueError(f"the row is sparse. {_REMEDY[:-1]}")
            line = line if _PLAIN.fullmatch(line) else " " + _escaped(line)  # % starts a comment
            if (cells := line.removesuffix(",").count(",") + 1) != self._width:
                raise ValueError(f"{cells} cells, but the table has {self._width} attributes")
            self._rows.append(self.number)
        elif found := _ATTRIBUTE.match(line):
            name, self._width = "".join(filter(None, found.groups()[:3])), self._width + 1
            kind = found[5] if found[4] is None else f"{{{_escaped(found[4])}}}"
            line = f"@attribute {quote(name)} {kind}"
        self._in_data |= line.lower().startswith("@data")
        return line + "\n"


def _escaped(values: str) -> str:
    texts = ("".join(groups) for groups in _VALUE.findall(values.strip())[:-1])
    return ",".join(quote(re.sub(r"\\(.)", r"\1", text), safe=" :/?+") for text in texts)
