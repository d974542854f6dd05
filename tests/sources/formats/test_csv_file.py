"""The CSV parser, against the standard library's, and through each reader that uses it."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedpipe import FedpipeError
from fedpipe.partition.listing import read_listing
from fedpipe.sources.archives.members import Member
from fedpipe.sources.formats import csv_file, text_file
from fedpipe.sources.formats.csv_file import Layout, read_records
from fedpipe.sources.formats.text_file import TextFile
from tests.sources.files import read, save_all


def by_the_csv_module(text, delimiter):
    reader = csv.reader(
        io.StringIO(text, ""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    rows, line = [], 1
    for row in reader:
        rows.append((line, row))
        line = reader.line_num + 1
    return rows


@settings(derandomize=True, max_examples=600, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([*'aé", \n\r;§', '""', '","', "\r\n"]), max_size=14).map("".join),
    st.sampled_from(",; §"),
    st.integers(1, 9),
)
def test_any_text_gives_the_csv_modules_cells_lines_and_errors(text, delimiter, size):
    content = text.encode()
    file = TextFile(Member("t.csv", "t.csv", len(content), lambda: io.BytesIO(content)))

    def ours():
        for block in read_records(file, Layout(delimiter, ["a"], header_lines=0)):
            rows = zip(*(cells.tolist() for cells in block.columns), strict=True)
            yield from zip(block.lines.tolist(), rows, strict=True)

    def filled(rows):
        return [(n, [cell for cell in row if cell is not None]) for n, row in rows if any(row)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_file, "_BYTES_AT_ONCE", size)
        patch.setattr(csv_file, "_chunk_size", lambda width: size)
        try:
            expected = filled(by_the_csv_module(text, delimiter))
        except csv.Error:
            with pytest.raises(FedpipeError, match="quote mark"):
                list(ours())
        else:
            assert filled(ours()) == expected


def read_clients(path):
    return [rows.tolist() for rows in read_listing(path, 9).train]


# For each reader: how to call it, a header and rows, and the result.
READERS = {
    "table": (
        lambda path: read(path, "table", text="text")[0],
        [["text", "label"], ["a, b; c", "x"]],
        [("all", "x", None, "a, b; c")],
    ),
    "snli": (
        lambda path: read(path, "snli")[0],
        [["gold_label", "sentence1", "sentence2"], ["neutral", "a, b", "c; d"]],
        [("all", "neutral", None, "a, b", "c; d")],
    ),
    "sent140": (
        lambda path: read(path, "sent140")[0],
        [["polarity", "user", "text"], ["4", "ann", "a, b; c"]],
        [("all", "positive", "ann", "a, b; c")],
    ),
    "listing": (read_clients, [["client", "row"], ["a", "3"], ["b", "1"]], [[3], [1]]),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("top", ["", "\ufeffsep={}\r\n", "Export, May; 2024\n{}\n\n"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_every_reader_finds_a_spreadsheet_s_header(tmp_path, reader, delimiter, top, quoting):
    parse, (header, *rows), expected = READERS[reader]
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, quoting=quoting).writerows([map(str.upper, header), *rows])
    save_all(tmp_path, {"a.csv": top.format(delimiter) + out.getvalue()})
    assert parse(tmp_path / "a.csv") == expected


@pytest.mark.parametrize("reader", READERS)
def test_every_reader_refuses_a_file_without_its_columns(tmp_path, reader):
    save_all(tmp_path, {"a.csv": "x,y,z\nu,v,w\n"})
    with pytest.raises(FedpipeError, match=r"a\.csv.*(column|header)"):
        READERS[reader][0](tmp_path / "a.csv")


def test_a_listing_s_client_index_is_one_column_and_not_two(tmp_path):
    save_all(tmp_path, {"a.csv": "client index\n" + "7\n" * 8 + "8\n"})
    assert read_clients(tmp_path / "a.csv") == [list(range(8)), [8]]
