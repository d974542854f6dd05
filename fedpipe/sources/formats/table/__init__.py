"""The `table` format, for files with named columns, and its config keys.

- csv_tsv.py, json_jsonl.py, parquet.py: read the cells of each file type.
- files.py: finds the files, and picks the reader for each.
- rows.py: turns cells into labelled rows.
- columns.py: matches the config's column names to a header.
- numbers.py: parses numbers with decimal commas and thousands separators.
- file.py: the state of the file that is being read.
"""

from collections.abc import Mapping
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.options import Choice, Flag, ListOf, Option, Options, Text
from fedpipe.sources.formats.table.rows import read_tables
from fedpipe.sources.formats.text_file import READING_OPTIONS
from fedpipe.sources.raw import Format

_CHARACTERS = {"tab": "\t", r"\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


class _Delimiter(Text):
    def parse(self, value: Any) -> str:
        text = super().parse(value)
        character = _CHARACTERS.get(text.lower(), text)
        if len(character) != 1 or character in '"\r\n':
            raise ValueError(value)
        return character


OPTIONS: Options = {
    "text": Option(ListOf(Text()), "The column of texts, or a list of two for sentence pairs."),
    "features": Option(
        ListOf(Text()), "Numeric columns, stored unscaled. In a name, * stands for any characters."
    ),
    "label": Option(Text(), "The column of classes.", "label"),
    "user": Option(Text(), "The column of the user that a row belongs to."),
    "columns": Option(ListOf(Text()), "The names of all columns, for a file without a header."),
    "delimiter": Option(
        _Delimiter("one character, or the word tab"),
        "What separates cells. Default: the comma, semicolon, tab or bar that the header has.",
    ),
    "quotes": Option(
        Flag(),
        'Whether " encloses cells, or is part of the text. Default: true; in a tab-separated '
        "file, detected.",
    ),
    "decimal": Option(Choice(".", ","), "The decimal mark. Default: detected from the file."),
    **READING_OPTIONS,
}


def _is_text(options: Mapping[str, Any]) -> bool:
    """Return whether the inputs are text. Raise unless exactly one kind of input is configured."""
    if bool(options["text"]) == bool(options["features"]):
        raise FedpipeError(
            "a table needs either `text` (a column, or two for sentence pairs) or `features` "
            '(numeric columns, or "*" for all the others), and not both.'
        )
    if len(options["text"] or ()) > 2:
        raise FedpipeError("`text` names one column, or two for sentence pairs, and no more.")
    return bool(options["text"])


TABLE = Format(read_tables, OPTIONS, _is_text)
