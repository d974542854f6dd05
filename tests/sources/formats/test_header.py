"""The finder of header and delimiter, alone and through each reader that uses it."""

import csv
import io

import pytest

from fedpipe import FedpipeError
from fedpipe.partition.listing import read_listing
from fedpipe.sources.formats.header import (
    ColumnPositions,
    Header,
    HeaderMatch,
    closest_header,
    find_columns,
    find_delimiters,
    find_header,
    is_blank,
    split_csv_rows,
    split_each_line,
)
from tests.sources.files import read, save_all


def lines(text):
    return text.splitlines(keepends=True)


def match(row):
    """Answer YES to the columns a and b, and MAYBE to a alone."""
    if "a" not in row.cells:
        return HeaderMatch.NO
    return HeaderMatch.YES if "b" in row.cells else HeaderMatch.MAYBE


@pytest.mark.parametrize("split", [split_csv_rows, split_each_line])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,b\n1,2\n", Header(",", ["a", "b"], 0)),
        ('sep=;\r\n\r\n"b";"x,y";"a"\r\n', Header(";", ["b", "x,y", "a"], 2)),
        ("a\na|b\na,b\n", Header("|", ["a", "b"], 1)),  # the first YES
        ("a\ntitle\na;c\n1;2\n", Header(";", ["a", "c"], 2)),  # else the last MAYBE
        ("a\tc,a,b\n", Header("\t", ["a", "c,a,b"], 0)),  # the first delimiter without a NO
        ("x,y\n", None),
        ("", None),
    ],
)
def test_which_row_is_the_header(text, expected, split):
    assert find_header(lines(text), match, split) == expected


def test_only_the_listed_delimiters_are_tried():
    assert find_header(["a^b"], match, split_csv_rows) is None
    assert find_header(["a,b", "a^b"], match, split_csv_rows, "^") == Header("^", ["a", "b"], 1)


def test_the_splitters_differ_on_an_open_quote():
    text = lines('a,"b\nc",d\n')
    assert list(split_csv_rows(text, ",")) == [["a", "b\nc", "d"]]
    assert list(split_csv_rows(text, ",", quotes=False)) == [["a", '"b'], ['c"', "d"]]
    assert list(split_each_line(text, ",")) == [["a", '"b'], ['c"', "d"]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Title\nx;a\n", Header(";", ["x", "a"], 1)),
        ("\nx|y|z,w\n1|2|3|4\n", Header("|", ["x", "y", "z,w"], 1)),
    ],
)
def test_the_closest_header_has_most_names_or_is_the_first_row(text, expected):
    assert closest_header(lines(text), lambda cells: cells.count("a"), split_csv_rows) == expected


@pytest.mark.parametrize(
    ("text", "expected"), [("1;a,b\n2;c\n", [";"]), ("1;a,b\n", [",", ";"]), ("1\n", [])]
)
def test_delimiters_of_a_file_without_a_header(text, expected):
    def pairs(rows):
        return sum(len(row) == 2 for row in rows)

    assert find_delimiters(lines(text), pairs, split_csv_rows) == expected


@pytest.mark.parametrize(
    ("text", "positions", "line_numbers"),
    [
        ("Title\nid;Tweet Text ;LABEL\n1;x;y\n", ColumnPositions(";", [2, 1], 3), [3]),
        ("Title\n7,x\n8,y\n", ColumnPositions(",", [0, 1], 2), [2, 3]),
        ("label,other\nx,y\n", None, [1, 2]),
    ],
)
def test_fixed_columns_are_found_by_name_or_by_a_data_row(text, positions, line_numbers):
    def from_data_row(row):
        return ColumnPositions(row.delimiter, [0, 1], 2) if row.cells[0].isdigit() else None

    names = ["label"], ["text", "tweettext"]
    found, rest = find_columns(enumerate(lines(text), 1), names, from_data_row)
    assert (found, [number for number, _ in rest]) == (positions, line_numbers)


def test_blank_lines():
    assert all(map(is_blank, ["", "\r\n", ";;;\n", '"",""\n', "\x1a"]))
    assert not is_blank(",0,\n")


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
