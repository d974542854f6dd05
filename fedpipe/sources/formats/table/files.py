"""Finds a table's files, and picks the reader for each."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.members import Member, unpacked
from fedpipe.sources.archives.signatures import refuse_other_format
from fedpipe.sources.formats.cells import Block
from fedpipe.sources.formats.table.arff import read_arff
from fedpipe.sources.formats.table.arrow import ARROW_MARKS, read_arrow, read_parquet
from fedpipe.sources.formats.table.columns import WantedColumns
from fedpipe.sources.formats.table.csv_tsv import read_csv
from fedpipe.sources.formats.table.file import TableFile
from fedpipe.sources.formats.table.json_jsonl import read_json
from fedpipe.sources.formats.table.xlsx import read_xlsx
from fedpipe.sources.hub_location import HubPaths
from fedpipe.sources.parts import files_in, group_by_part, part_in_name
from fedpipe.sources.raw import WHOLE, Paths

_DELIMITED = ".csv", ".tsv", ".tab"
_JSON = ".jsonl", ".ndjson", ".json"
_PARQUET = ".parquet", ".pq"
_COMMON = _DELIMITED + _JSON[:2] + _PARQUET
_ARROW = ".arrow", ".arrows", ".feather", ".ipc"
_WORKBOOKS = ".xlsx", ".xlsm"
_RARER = (*_ARROW, *_WORKBOOKS, ".arff")
# The last is what `datasets` leaves beside a saved dataset after `map`: its rows again.
_NO_DATA = re.compile(r"(readme|licen[sc]e).*|_success|.*\.md|cache-[0-9a-f]{16}.*\.arrow")
_JSON_ARRAY = re.compile(r"\s*\[\s*\{")


def table_files(paths: Paths, options: Mapping[str, Any]) -> list[tuple[str, Member]]:
    """Return (part, file) pairs."""
    on_hub = isinstance(paths, HubPaths)
    found: dict[str, list[Member]] = {part: [] for part in paths}
    settled: list[tuple[str, Member]] = []
    for part, locations in paths.items():
        for path in locations:
            tables = _tables(path, options)
            if on_hub and part != WHOLE:  # a card may list dev.csv beside train.csv in one split
                settled += [(part, member) for member in group_by_part({part: tables})[part]]
            else:
                found[part] += tables
        if on_hub:
            _refuse_duplicates([*found[part], *(file for at, file in settled if at == part)])
    pairs = [(part, member) for part, group in group_by_part(found).items() for member in group]
    return settled + pairs


def _tables(path: Path, options: Mapping[str, Any]) -> list[Member]:
    """Return the files with the commonest suffixes; or else with the rarer ones; or else any."""
    for suffixes in (_COMMON, _RARER, ("",)):
        if tables := _files_with(path, suffixes, options):
            break
    else:
        raise FedpipeError(f"{path} holds no table. Check `source`.")
    _refuse_duplicates(tables)
    stems = {table.name.partition(".")[0] for table in tables}
    has_parts = all(part_in_name(table.name) for table in tables)
    for other in _files_with(path, (*_RARER, ".json", ".txt", ".data"), options):
        is_apart = other.name.partition(".")[0] not in stems and other.archive == tables[0].archive
        if is_apart and (part_in_name(other.name) or not has_parts) and _has_rows(other, options):
            raise FedpipeError(
                f"{other.label} has the columns too, and may hold other rows than "
                f"{tables[0].label} or the same. Let `source` list the files to read."
            )
    return tables


def _files_with(path: Path, suffixes: tuple[str, ...], options: Mapping[str, Any]) -> list[Member]:
    def is_data(file: Member) -> bool:
        if not _NO_DATA.fullmatch(name := file.basename):
            return True
        # license_plates.csv is no licence, and only its columns show that.
        may_be_table = name.startswith("licen") and name.endswith(_COMMON + _RARER)
        return may_be_table and _has_rows(file, options)

    return files_in(path, lambda file: file.basename.endswith(suffixes) and is_data(file))


def _has_rows(member: Member, options: Mapping[str, Any]) -> bool:
    try:
        file = TableFile(member, options, columns=WantedColumns(options))
        return next(read_cells(file), None) is not None
    except FedpipeError:
        return False


def _refuse_duplicates(tables: list[Member]) -> None:
    """Refuse train.csv beside train.parquet: each row would be read twice, and leak into test."""
    seen: dict[str, Member] = {}
    for table in (one for one in tables if one.basename.endswith(_COMMON + _RARER)):
        other = seen.setdefault(unpacked(table.name).rpartition(".")[0], table)
        if other.name != table.name:
            raise FedpipeError(
                f"{other.label} and {table.label} may hold the same rows. Let `source` list the "
                "files to read."
            )


def read_cells(file: TableFile) -> Iterator[Block]:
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
    lenient = replace(file, options={**file.options, "encoding_errors": "replace"})
    if _JSON_ARRAY.match(next(lenient.decoded(), "")):
        return read_json(file, is_array=True)
    first = next((line.strip() for line in file.lines() if line.strip()[:1] not in "%"), None)
    if first is None:
        raise FedpipeError(f"{file.member.label} is empty. Check `source`.")
    if first.lower().startswith("@relation"):
        return read_arff(file)
    if (first.startswith("{") and not name.endswith(_DELIMITED)) or name.endswith(_JSON):
        return read_json(file, is_array=False)
    return read_csv(file)
