"""Finds a table's files, and picks the reader for each."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.members import Member, unpacked
from fedpipe.sources.formats.table.csv_tsv import read_csv
from fedpipe.sources.formats.table.file import NumberedRow, TableFile
from fedpipe.sources.formats.table.json_jsonl import read_json_array, read_json_lines
from fedpipe.sources.formats.table.parquet import read_parquet
from fedpipe.sources.parts import files_in, group_by_part
from fedpipe.sources.raw import Paths

_DELIMITED = ".csv", ".tsv", ".tab"
_JSON_LINES = ".jsonl", ".ndjson"
_PARQUET = ".parquet", ".pq"
_WORKBOOKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_NO_DATA = re.compile(r"(readme|licen[sc]e).*|_success|.*\.md")
_JSON_ARRAY = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*[{\[]")


def table_files(paths: Paths, options: Mapping[str, Any]) -> Iterator[tuple[str, Member]]:
    """Return (part, file) pairs. Other suffixes are tried only if no file has a table's suffix."""
    found: dict[str, list[Member]] = {part: [] for part in paths}
    for part, locations in paths.items():
        for path in locations:
            tables = files_in(path, _has_table_suffix) or files_in(path, _may_be_data)
            if not tables:
                raise FedpipeError(f"{path} holds no table. Check `source`.")
            _refuse_duplicates(tables)
            found[part] += tables
    return ((part, member) for part, group in group_by_part(found).items() for member in group)


def _refuse_duplicates(tables: list[Member]) -> None:
    """Refuse train.csv beside train.parquet: each row would be read twice, and leak into test."""
    seen: dict[str, Member] = {}
    for table in filter(_has_table_suffix, tables):
        other = seen.setdefault(unpacked(table.name).rpartition(".")[0], table)
        if other.name != table.name:
            raise FedpipeError(
                f"{other.label} and {table.label} may hold the same rows. Let `source` list the "
                "files to read."
            )


def _has_table_suffix(member: Member) -> bool:
    return member.basename.endswith(_DELIMITED + _JSON_LINES + _PARQUET)


def _may_be_data(member: Member) -> bool:
    return not _NO_DATA.fullmatch(member.basename)


def read_cells(file: TableFile) -> Iterable[NumberedRow]:
    """Read a file as Parquet, JSON or CSV, whichever its first bytes and its name indicate."""
    name = file.member.basename
    with file.member.open() as stream:
        head = stream.read(1024)
    if head.startswith(_WORKBOOKS):
        raise FedpipeError(
            f"{file.member.label} is a workbook or an archive, not a table in text. Save the "
            "sheet as CSV UTF-8, and name that file in `source`."
        )
    if head.startswith(b"PAR1") or name.endswith(_PARQUET):
        return read_parquet(file)
    if _JSON_ARRAY.match(head) and not name.endswith((*_DELIMITED, *_JSON_LINES)):
        return read_json_array(file)
    first = next(filter(str.strip, file.lines()), None)
    if first is None:
        raise FedpipeError(f"{file.member.label} is empty. Check `source`.")
    braced = first.lstrip().startswith("{") and not name.endswith(_DELIMITED)
    if braced or name.endswith((*_JSON_LINES, ".json")):
        return read_json_lines(file)
    return read_csv(file)
