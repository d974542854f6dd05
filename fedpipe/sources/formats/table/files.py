"""Finds a table's files, and picks the reader for each."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import webencodings

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.members import Member, unpacked
from fedpipe.sources.archives.signatures import refuse_other_format
from fedpipe.sources.formats.table.arrow import ARROW_MARKS, read_arrow
from fedpipe.sources.formats.table.csv_tsv import read_csv
from fedpipe.sources.formats.table.file import NumberedRow, TableFile
from fedpipe.sources.formats.table.json_jsonl import read_json_array, read_json_lines
from fedpipe.sources.formats.table.parquet import read_parquet
from fedpipe.sources.formats.table.xlsx import read_xlsx
from fedpipe.sources.hub_location import HubPaths
from fedpipe.sources.parts import files_in, group_by_part
from fedpipe.sources.raw import WHOLE, Paths

log = logging.getLogger(__name__)

_DELIMITED = ".csv", ".tsv", ".tab"
_JSON_LINES = ".jsonl", ".ndjson"
_PARQUET = ".parquet", ".pq"
_COMMON = _DELIMITED + _JSON_LINES + _PARQUET
_ARROW = ".arrow", ".arrows", ".feather", ".ipc"
_WORKBOOKS = ".xlsx", ".xlsm"
_NO_DATA = re.compile(r"(readme|licen[sc]e).*|_success|.*\.md")
# What `datasets` leaves beside a saved dataset's files after `map` or `shuffle`: its rows again.
_CACHE = re.compile(r"cache-[0-9a-f]{16}.*\.arrow")
_JSON_ARRAY = re.compile(r"\s*\[\s*[{\[]", re.ASCII)


@dataclass(frozen=True, slots=True)
class TableMember(Member):
    """A table's file, with what its reader must know of the whole source."""

    on_hub: bool = False


def table_files(paths: Paths, options: Mapping[str, Any]) -> Iterator[tuple[str, Member]]:
    """Return (part, file) pairs."""
    on_hub = isinstance(paths, HubPaths)
    found: dict[str, list[Member]] = {part: [] for part in paths}
    settled: list[tuple[str, Member]] = []
    for part, locations in paths.items():
        for path in locations:
            tables = _tables(path)
            if on_hub and part != WHOLE:  # a card may list dev.csv beside train.csv in one split
                settled += [(part, member) for member in group_by_part({part: tables})[part]]
            else:
                found[part] += tables
        if on_hub:
            _refuse_duplicates([*found[part], *(file for at, file in settled if at == part)])
    pairs = [(part, member) for part, group in group_by_part(found).items() for member in group]
    pairs = settled + pairs
    for part, member in pairs:
        own = {field.name: getattr(member, field.name) for field in fields(Member)}
        yield part, TableMember(**own, on_hub=on_hub)


def _tables(path: Path) -> list[Member]:
    """Return the files with the commonest suffixes; or else Arrow and Excel files; or else any."""
    tables = (
        files_in(path, lambda member: member.basename.endswith(_COMMON))
        or files_in(path, _is_arrow_or_workbook)
        or files_in(path, _may_be_data)
    )
    if not tables:
        raise FedpipeError(f"{path} holds no table. Check `source`.")
    _refuse_duplicates(tables)
    if path.is_dir() and tables[0].basename.endswith(_COMMON):
        stems = {table.basename.rpartition(".")[0] for table in tables}
        others = files_in(path, _is_arrow_or_workbook)
        if unread := [one for one in others if one.basename.rpartition(".")[0] not in stems]:
            log.warning(
                f"{len(unread):,} Excel or Arrow file(s) beside other tables were not read, such "
                f"as {unread[0].label}. To read them too, let `source` list the files."
            )
    return tables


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
    return member.basename.endswith(_COMMON + _ARROW + _WORKBOOKS)


def _is_arrow_or_workbook(member: Member) -> bool:
    return member.basename.endswith(_ARROW + _WORKBOOKS) and not _CACHE.fullmatch(member.basename)


def _may_be_data(member: Member) -> bool:
    return not _NO_DATA.fullmatch(member.basename)


def read_cells(file: TableFile) -> Iterable[NumberedRow]:
    """Read a file with the reader that its first bytes and its name indicate."""
    member, name = file.member, file.member.basename
    with member.open() as stream:
        head = stream.read(1024)
    if head.startswith(b"PAR1") or name.endswith(_PARQUET):
        return read_parquet(file)
    if head.startswith(ARROW_MARKS):
        return read_arrow(file)
    # Some programs call a workbook .xls whatever its format, and some write text under that name.
    if head.startswith(b"PK\x03\x04") and name.endswith((*_WORKBOOKS, ".xls")):
        return read_xlsx(file)
    refuse_other_format(member, head, "a table that fedpipe reads")
    if name.endswith(_ARROW) and b"\0" in head:  # a stream of before Arrow 0.15, or a damaged file
        return read_arrow(file)
    start, _ = webencodings.decode(head, "utf-8")
    if _JSON_ARRAY.match(start) and not name.endswith((*_DELIMITED, *_JSON_LINES)):
        return read_json_array(file)
    first = next(filter(str.strip, file.lines()), None)
    if first is None:
        raise FedpipeError(f"{file.member.label} is empty. Check `source`.")
    braced = first.lstrip().startswith("{") and not name.endswith(_DELIMITED)
    if braced or name.endswith((*_JSON_LINES, ".json")):
        return read_json_lines(file)
    return read_csv(file)
