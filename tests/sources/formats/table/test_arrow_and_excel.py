"""Tables in Arrow, Feather, Excel and zstd, and files of formats that are not read."""

import datetime
import gzip
import io
import pickle
import sqlite3
import struct
import zipfile

import h5py
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import feather

from fedpipe.sources.archives import memory
from tests.sources.files import read, refused, save_all, tarred, zipped
from tests.sources.hub_tables import built, labels, parquet, with_classes

CSV = b"x,n,label\n0.5,1,a\n-2,3,b\n"
COLUMNS = {"x": [0.5, -2], "n": [1, 3], "label": ["a", "b"]}
ROWS = [("all", "a", None, [0.5, 1]), ("all", "b", None, [-2, 3])]
SHEET = [["x", "n", "label"], [0.5, 1, "a"], [-2, 3.0, "b"]]


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


def arrow(table, new=pa.ipc.new_file, **options):
    with new(
        out := io.BytesIO(), table.schema, options=pa.ipc.IpcWriteOptions(**options)
    ) as writer:
        writer.write_table(table, max_chunksize=1000)
    return out.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(out := io.BytesIO())
    return out.getvalue()


def edited(book, old, new):
    with zipfile.ZipFile(io.BytesIO(book)) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    sheet = parts["xl/worksheets/sheet1.xml"]
    assert old in sheet
    return zipped(parts | {"xl/worksheets/sheet1.xml": sheet.replace(old, new, 1)})


TABLE = pa.table(COLUMNS)
CATEGORIES = TABLE.set_column(2, "label", TABLE["label"].dictionary_encode())
FILES = {
    "file.arrow": arrow(TABLE),
    "stream.arrow": arrow(CATEGORIES, pa.ipc.new_stream, compression="lz4"),
    "old.arrow": arrow(TABLE, pa.ipc.new_stream, use_legacy_format=True),
    "t.feather": arrow(CATEGORIES, compression="zstd"),
    "t.csv.zst": zstd(CSV[:12]) + zstd(CSV[12:]),
    "t.tar.zst": zstd(tarred({"t.csv": CSV}, "")),
    "t.xlsx": workbook(notes=[["What the label means"]], data=SHEET, empty=[]),
    "small.xlsx": edited(workbook(data=SHEET), b"<sheetViews", b'<dimension ref="A1"/><sheetViews'),
}


@pytest.mark.parametrize("name", FILES)
def test_the_same_rows_in_every_format(tmp_path, name):
    save_all(tmp_path, {name: FILES[name], "README.md": "Rows."})
    assert read(tmp_path, "table", features="*") == (ROWS, {})
    assert read(tmp_path / name, "table", features="*") == (ROWS, {})


@pytest.mark.filterwarnings("ignore")
def test_the_first_version_of_feather(tmp_path):
    feather.write_feather(TABLE, tmp_path / "t.feather", version=1)
    assert read(tmp_path, "table", features="*") == (ROWS, {})


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_cut_short(tmp_path, name):
    save_all(tmp_path, {name: FILES[name][:-20]})
    refused(tmp_path, "table", "cut short|cannot be read as", features="*")


@pytest.mark.parametrize("name", ["file.arrow", "t.xlsx"])
def test_beside_csv_another_table_is_refused_only_if_it_has_the_columns(tmp_path, name):
    save_all(tmp_path, {"u.csv": CSV, "codes.xlsx": workbook(a=[["x", "its unit"]]), "a.txt": "Hi"})
    assert read(tmp_path, "table", features="*")[0] == ROWS
    refused(save_all(tmp_path, {name: FILES[name]}), "table", "has the columns too", features="*")


def test_a_folder_from_save_to_disk(tmp_path, monkeypatch):
    import datasets

    monkeypatch.chdir(tmp_path)
    kind = datasets.ClassLabel(names=["poor", "fine", "True"])
    rows = datasets.Dataset.from_dict({"text": ["a", "b", "c"], "label": [1, 0, 1]})
    rows = rows.cast_column("label", kind)
    datasets.DatasetDict(train=rows, test=rows.select([1])).save_to_disk("saved")
    save_all(tmp_path, {"saved/train/cache-0123456789abcdef.arrow": arrow(rows.data.table)})
    data = built("d", {"d": {"format": "table", "source": "saved", "text": "text"}})
    assert data.classes == ["poor", "fine", "true"]
    assert labels(data) == {"train": ["fine", "poor", "fine"], "test": ["poor"]}


def test_class_names_apply_to_arrow_and_to_parquet(tmp_path):
    columns = {"x": [1, 2, 3], "label": [2, 0, 1], "site": [0, 1, 0]}
    names = {"label": ["crane", "crane", "cat"], "site": ["north", "south"]}
    files = {
        "t.parquet": parquet(columns, **names),
        "t.arrow": arrow(with_classes(columns, **names)),
    }
    save_all(tmp_path, files)

    def found(name):
        return [row[1:3] for row in read(tmp_path / name, "table", features="x", user="site")[0]]

    assert found("t.parquet") == found("t.arrow")
    assert found("t.arrow") == [("cat", "north"), ("crane (0)", "south"), ("crane (1)", "north")]


def test_a_list_of_labels(tmp_path):
    table = with_classes({"x": [1, 2], "label": [[1, 0], []]}, label=["sea", "sky"])
    rows, _ = read(
        save_all(tmp_path, {"t.arrow": arrow(table)}), "table", features="x", task="multilabel"
    )
    assert [row[1] for row in rows] == [["sky", "sea"], []]


def test_a_sheet_as_people_fill_it(tmp_path):
    rows = [
        ["Visits, 2020"],
        [],
        [None, "x", "ok", "label", "day"],
        [None, 1.234, True, 1.0, datetime.date(2020, 1, 31)],
        [],
        [None, "2.5", False, 2, datetime.datetime(2020, 2, 1, 9, 30), None, "see\nabove"],
        [None, "x", "ok", "label", "day"],
        [None, 3, True],
    ]
    save_all(tmp_path, {"t.xlsx": workbook(data=rows)})
    found, dropped = read(tmp_path, "table", features=["x", "ok"], user="day")
    assert [row[1:] for row in found] == [
        ("1", "2020-01-31", [pytest.approx(1.234), 1]),
        ("2", "2020-02-01 09:30:00", [2.5, 0]),
    ]
    assert dropped == {"above the header": 2, "empty row": 1, "repeated header": 1, "no label": 1}
    save_all(tmp_path, {"t.xlsx": workbook(data=[*rows, [None, None, True, 1]])})
    refused(tmp_path, "table", r"t.xlsx, row 9\b", features="x", missing="error")


def test_several_sheets_with_the_columns(tmp_path):
    save_all(tmp_path, {"t.xlsx": workbook(raw=[*SHEET, [9, 9, "c"]], clean=SHEET)})
    refused(tmp_path, "table", "'raw', 'clean' all have the columns. Set `sheet`", features="*")
    refused(tmp_path, "table", "Did you mean 'clean'", features="*", sheet="Clean ")
    assert read(tmp_path, "table", features="*", sheet="clean")[0] == ROWS


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"<sheetData>", lambda: b"<sheetData>" + b" " * (40 << 20), "limit of 33,554,432"),
        (b"<sheetData>", lambda: b"<sheetData>" + b"<a a=''>" * (3 << 20), "inflates from"),
        (b'<row r="3"', lambda: b'<row r="4000000000"', "limit of 1,048,576 rows"),
    ],
    ids=["size", "nesting", "rows"],
)
def test_a_small_workbook_that_would_fill_the_memory(tmp_path, monkeypatch, old, new, message):
    monkeypatch.setattr(memory, "ALWAYS_ALLOWED_BYTES", 100 << 20)  # below that of `refused`
    save_all(tmp_path, {"t.xlsx": edited(workbook(data=SHEET), old, new())})
    refused(tmp_path, "table", message, features="*")


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_an_arrow_buffer_that_claims_terabytes(tmp_path, new):
    content = arrow(pa.table({"x": [0.0] * 777, "label": ["a"] * 777}), new, compression="zstd")
    claims = content.replace(struct.pack("<q", 777 * 8), struct.pack("<q", 1 << 42))
    assert claims != content
    refused(save_all(tmp_path, {"t.arrow": claims}), "table", "inflates from", features="x")


def test_zstd_past_the_limits(tmp_path):
    wide_window = b"\x28\xb5\x2f\xfd\x00" + bytes([(31 - 10) << 3]) + b"\x09\x00\x00a"
    save_all(tmp_path, {"a.csv.zst": wide_window, "b.csv.zst": zstd(b"a" * (1 << 20)) * 4096})
    refused(tmp_path / "a.csv.zst", "table", "zstd window.*128 MiB", features="*")
    refused(tmp_path / "b.csv.zst", "table", "line 1: longer than the limit", features="*")


def test_an_unsupported_file_is_named_by_its_format(tmp_path):
    import pandas

    pandas.DataFrame(COLUMNS).to_stata(tmp_path / "old.dta", version=114)
    pandas.DataFrame(COLUMNS).to_stata(tmp_path / "new.dta", version=118)
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file["x"] = [1]
    sqlite3.connect(tmp_path / "t.db").execute("create table t (x)").connection.close()
    ods = zipped({"mimetype": "application/vnd.oasis.opendocument.spreadsheet"}, zipfile.ZIP_STORED)
    files = {
        "t.xls": (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "Excel 97"),
        "t.ods": (ods, "OpenDocument"),
        "t.sas7bdat": (bytes(12) + b"\xc2\xea\x81\x60", "SAS"),
        "t.sav": (b"$FL2@(#) IBM SPSS", "SPSS"),
        "t.rds": (gzip.compress(b"X\n\0\0\0\3"), "R data"),
        "t.RData": (b"RDX3\nX\n", "R data"),
        "pickle.csv": (pickle.dumps(COLUMNS), "pickle"),
        "t.pdf": (b"%PDF-1.7\n", "PDF"),
        "t.7z": (b"7z\xbc\xaf\x27\x1c", "7z"),
        "t.rar": (b"Rar!\x1a\x07\x01", "RAR"),
    }
    save_all(tmp_path, {name: content for name, (content, _) in files.items()})
    formats = {name: format for name, (_, format) in files.items()}
    formats |= {"old.dta": "Stata", "new.dta": "Stata", "t.h5": "HDF5", "t.db": "SQLite"}
    for name, format in formats.items():
        for reader, keys in ("table", {"features": "*"}), ("arrays", {}), ("lines", {}):
            with pytest.raises(ValueError, match=f"{name} is an? (Python )?{format}"):
                read(tmp_path / name, reader, **keys)


def test_text_that_is_called_xls_is_read(tmp_path):
    save_all(tmp_path, {"t.xls": CSV.replace(b",", b"\t")})
    assert read(tmp_path, "table", features="*")[0] == ROWS
