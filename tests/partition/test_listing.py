"""A user's own file of clients and their rows."""

import io

import numpy as np
import pytest

from fedpipe.errors import FedpipeError
from fedpipe.partition import from_file
from tests.partition.support import lists, numbered, split_of, write_parts

CLIENTS = [[0, 1500], [2, 4], [3]]


def read(folder, text, rows=2000):
    path = folder / ("clients.json" if text.lstrip("\ufeff")[:1] in "[{" else "clients.csv")
    path.write_bytes(text.encode())
    return lists(from_file(np.zeros(rows, int), path))


def savetxt():
    text = io.StringIO()
    np.savetxt(text, [[10, 3], [1, 0], [2, 2], [1, 1500], [2, 4]], header="client row")
    return text.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        "client,row\n10,3\n-0,0\n02,2\n0,1500\n2,4\n",
        "\ufeffSplit\r\n;row;client\r\n0;3;9000\r\n1;0;7\r\n\r\n2;2;8\r\n3;1500;7\r\n4;4;8\r\n",
        "client,row\nann,0\nbob,2\nann,1500\ncy,3\nbob,4\n",
        "\ufeffClient ID;Row Index\r\nc10;3\r\nc1;0,0\r\nc1;1.500\r\n\r\n;\r\nc2;2\r\nc2;4\r\n",
        "Clients\nof May, 2024\n\nindex\tuser\n0\t1\n1500\t1.0\n2\t2\n4\t02\n3\t10",
        'client,rows\nNA,"[0, 1500]"\nnull,"[2\n 4]"\n"x, y",[3]\n',
        ",client\n0,a\n1500,a\n2,b\n4,b\n3,c\n",
        "a, 0\na , 1500\nb, 2\nb, 4\nc, 3\n",
        "client,row\na,0\na,1500\nclient,row\nb,2\nb,4\nc,3\n",
        "client,row,split\na,0,train\na,1500,Train\nb,2,train\nb,4,train\nc,3,train\n",
        savetxt(),
        "[[0, 1500], [2, 4], [3]]",
        '\ufeff{"10": [3], "1": [0, 1500.0], "2": ["2", 4]}',
        '{"Train": {"a": [0, 1500], "b": [2, 4], "c": [3]}}',
        '[{"user": 2, "rows": [2, 4]}, {"user": 1, "rows": [0, 1500]}, {"user": 3, "row": 3}]',
    ],
)
def test_files_as_people_save_them(tmp_path, caplog, text):
    assert read(tmp_path, text) == CLIENTS
    assert not caplog.text


def test_a_lone_column_has_a_line_for_each_row(tmp_path):
    assert read(tmp_path, "client\nb\na\nb\n", rows=3) == [[1], [0, 2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("client,row\na,0\na,1\na,n/a\n", "line 4: 'n/a' is not a row number"),
        ("client,row\na,0\na,1.5\n", "line 3: '1.5' is not a row number"),
        ("client,row\na,0\na,99999999999999999999\n", "line 3"),
        ("client,row\na,0\n,1\n", "line 3: the client is empty"),
        ("client,row\na,0\na,1,2\n", "line 3: 3 cells, but the table has 2"),
        ('client,row\na,0\n"b,1\n', "line 3.*quote mark"),
        ("client,row,part\na,0,train\na,1,test\n", "line 3: this row is in 'test'"),
        ("client,row\na,0\nb,0\n", "row 0 is listed for client 'a' and again for client 'b'"),
        ("client,row\na,1\nb,2000\n", "client 'b' has row 2000.*Count from 0"),
        ("client\na\nb\n", "a line for each of the 2,000"),
        ("client,row\n", "lists no rows"),
        ("client,row\n1,0\n2,1\nNaN,2\n", "'NaN' looks like no client"),
        ("client,row\nann,1\nbob,2\nTotal,3\n", "'Total' looks like no client"),
        ("x,y,z\n1,2,3\n", "header `client,row`"),
        ("[[0], [-1]]", "client '1' has row -1"),
        ("[[0], [true]]", "True where a whole row number belongs"),
        ("[[0], [99999999999999999999]]", "where a whole row number belongs"),
        ("[0, 1, 1]", "found no lists of rows"),
        ('{"a": [0], "a": [1]}', "the key 'a' occurs twice"),
        ('{"train": [[0, 1]], "val": [1]}', "again for `val`"),
        ("[[0], [1],]", "not valid JSON"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, text, message):
    with pytest.raises(FedpipeError, match=rf"clients\.(csv|json).*{message}"):
        read(tmp_path, text)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FedpipeError, match=r"cannot read .*gone\.csv"):
        from_file([0, 1], tmp_path / "gone.csv")


def test_names_that_look_alike_are_kept_with_a_warning(tmp_path, caplog):
    assert read(tmp_path, "client,row\nAnn,0\nann,1\nbob,2\n") == [[0], [1], [2]]
    assert "look alike" in caplog.text


def test_the_stage_takes_test_and_val_rows_from_the_file_and_counts_the_rest(tmp_path):
    write_parts(tmp_path, train=numbered(10), test=numbered(5))
    file = tmp_path / "own.json"
    file.write_text('{"train": {"a": [9, 1], "b": [4]}, "test": {"b": [0, 3]}, "val": [2]}')
    split = split_of(tmp_path, partition="file", file=file)
    assert (lists(split.train), lists(split.test)) == ([[9, 1], [4]], [[], [0, 3]])
    assert split.val.tolist() == [2]
    assert split.info["dropped"] == {"not in the file": 6}
    assert split.info["test_dropped"] == {"not in the file": 3}


def test_val_ratio_takes_rows_out_of_the_listed_clients(tmp_path):
    write_parts(tmp_path, train=numbered(100), test=numbered(5))
    listed = [list(range(0, 100, 2)), list(range(1, 100, 2))]
    (file := tmp_path / "own.json").write_text(str(listed))
    split = split_of(tmp_path, partition="file", file=file, val_ratio=0.2)
    assert len(split.val) == 20
    assert lists(split.train) == [[row for row in one if row not in split.val] for one in listed]
