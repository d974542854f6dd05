"""The `table` format, for files with named columns, and its config keys.

- csv_tsv.py, xlsx.py, json_jsonl.py, arrow.py, arff.py: read the cells of each file type.
- files.py: finds the files, and picks the reader for each; file.py: what a reader is given.
- columns.py: matches the config's column names to a header.
- rows.py: turns cells into labelled rows, without the notes and totals that strays.py finds.
- features.py: reads each feature column as numbers or categories, or leaves it out.
- decimal_marks.py: finds the decimal mark of each column.
- images.py: decodes a column of images.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from fedpipe.errors import FedpipeError
from fedpipe.options import Option, Options
from fedpipe.sources.formats.dense.images import DECODING_OPTIONS
from fedpipe.sources.formats.gaps import GAP_OPTIONS
from fedpipe.sources.formats.table.rows import read_tables
from fedpipe.sources.formats.table.xlsx import SHEET_OPTIONS
from fedpipe.sources.formats.text_file import READING_OPTIONS
from fedpipe.sources.raw import Format

_CHARACTERS = {"tab": "\t", r"\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


def _delimiter(text: str) -> str:
    character = _CHARACTERS.get(text.lower(), text)
    if len(character) != 1 or character in '"\r\n':
        raise ValueError(text)
    return character


OPTIONS: Options = {
    "text": Option(list[str], "The column of texts, or a list of two for sentence pairs."),
    "features": Option(
        list[str], "Columns of numbers or categories. In a name, * stands for any characters."
    ),
    "exclude": Option(list[str], "Columns to leave out of what a * matches, such as ids."),
    "image": Option(str, "The column of images, or of their paths."),
    "label": Option(
        str | list[str],
        "The column of labels. With `task`, also a list of columns or a pattern with *.",
        "label",
    ),
    "user": Option(str, "The column of the user that a row belongs to."),
    "groups": Option(list[str], "Columns to keep beside the rows, for `skew_by`."),
    "categorical": Option(list[str], "Features to encode one-hot though they hold numbers."),
    "numeric": Option(list[str], "Features that are numbers, though stored as text."),
    "missing": GAP_OPTIONS["missing"],
    "columns": Option(list[str], "The names of all columns, for a file without a header."),
    "delimiter": Option(
        Annotated[str, AfterValidator(_delimiter), "one character, or the word tab"],
        "What separates cells. Default: the comma, semicolon, tab or bar that the header has.",
    ),
    "quotes": Option(
        bool,
        'Whether " encloses cells, or is part of the text. Default: true; in a tab-separated '
        "file, detected.",
    ),
    "decimal": Option(Literal[".", ","], "The decimal mark. Default: what each column shows."),
    **SHEET_OPTIONS,
    **READING_OPTIONS,
    **DECODING_OPTIONS,
}


def _is_text(options: Mapping[str, Any]) -> bool:
    """Return whether the inputs are text. Raise unless exactly one kind of input is configured."""
    if sum(bool(options[key]) for key in ("text", "features", "image")) != 1:
        raise FedpipeError(
            "a table needs one of `text` (a column, or two for sentence pairs), `features` "
            '(columns, or "*" for all the others) and `image`.'
        )
    needs = dict.fromkeys(("categorical", "numeric", "missing", "exclude"), "features")
    for key, needed in (needs | dict.fromkeys(("size", "channels"), "image")).items():
        if options[key] and not options[needed]:
            raise FedpipeError(f"`{key}` has no effect without `{needed}`. Remove it.")
    if options["user"] and options.get("user_from"):
        raise FedpipeError("`user` and `user_from` both name the user. Keep one.")
    labels = [options["label"]] if isinstance(options["label"], str) else options["label"]
    if (len(labels) != 1 and options.get("task") in (None, "classification")) or not labels:
        raise FedpipeError(
            "`label` names one column, or with `task` regression, multilabel or survival several."
        )
    if len(options["text"] or ()) > 2:
        raise FedpipeError("`text` names one column, or two for sentence pairs, and no more.")
    return bool(options["text"])


TABLE = Format(read_tables, OPTIONS, _is_text)
