import bz2
import csv
import gzip
import io
import json
import lzma
import os
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedpipe import FedpipeError
from fedpipe.options import parse_options
from fedpipe.sources.formats.table import TABLE
from fedpipe.sources.raw import WHOLE
from tests.sources.files import save_all, tarred
from tests.text.chain import build, save

HEADER = ["review", "stars", "author"]
ROWS = [
    ['"Great" café, truly', "1", "007"],
    ["NA", "2", "7"],
    ["null", "10", "Na Li"],
    ["two\nlines; one row", "1", "12345678901234567890"],
]
KEYS = {"text": "review", "label": "stars", "user": "author"}
CLEAN = [(label, user, text.split()) for text, label, user in ROWS]


def written(rows=(HEADER, *ROWS), **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return out.getvalue()


def read(path, **keys):
    """The rows as (label, user, words or features), and the counts of dropped rows."""
    raw = TABLE.read({WHOLE: [path]}, parse_options(TABLE.options, keys))
    rows = []
    for block in raw.blocks:
        texts = [" ".join(fields).split() for fields in zip(*block.texts, strict=True)]
        users = block.users or [None] * len(block.labels)
        rows += zip(block.labels, users, texts or block.features.tolist(), strict=True)
    return rows, dict(+raw.dropped)


@pytest.mark.parametrize(
    ("content", "keys", "dropped"),
    [
        ("\ufeff" + written(quoting=csv.QUOTE_ALL), {}, {}),
        (written(lineterminator="\r\n"), {}, {}),
        (written().replace("\n", "\r"), {}, {}),
        (written().rstrip(), {}, {}),
        (written().replace(",10,Na Li", ",１０,Na Li\0\0"), {}, {}),
        (written(delimiter=";"), {}, {}),
        (written(delimiter="\t"), {}, {}),
        (written(delimiter="\t", quoting=csv.QUOTE_ALL), {}, {}),
        (written(delimiter="|"), {}, {}),
        (written(delimiter="^"), {"delimiter": "^"}, {}),
        ('Reviews, "2024\n,,\n' + written(), {}, {"above the header": 2}),
        ("sep=;\n" + written(delimiter=";"), {}, {"above the header": 1}),
        (written([HEADER, [], *ROWS[:2], ["", " ", ""], *ROWS[2:], []]), {}, {"empty row": 3}),
        (written([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]), {}, {"repeated header": 1}),
        (written([[" REVIEW", "Stars\xa0", "author\n"], *ROWS]), {}, {}),
        (written([["", *row[::-1], ""] for row in (HEADER, *ROWS)]), {}, {}),
        (written([HEADER, *([*row, ""] for row in ROWS)]), {}, {}),
        (written([[*HEADER, "note"], *ROWS]), {}, {}),
        (
            written([HEADER, *ROWS, ["x", "", "u"], ["x", "1", ""]]),
            {},
            {"no label": 1, "no user": 1},
        ),
        (written() + "Source: a survey\n", {"bad_rows": "drop"}, {"wrong number of cells": 1}),
        (written(ROWS, delimiter=";"), {"columns": HEADER}, {}),
        (written(), {"columns": HEADER}, {"repeated header": 1}),
        (written().encode("cp1252"), {"encoding": "Windows-1252"}, {}),
        (written(delimiter="\t").encode("utf-16"), {"encoding": "utf-16"}, {}),
        (written(delimiter="\t").encode("utf-16"), {}, {}),
        (("\ufeff" + written()).encode("utf-16-be"), {}, {}),
        ("|1x3 Title\n" + written(ROWS), {"columns": HEADER}, {"above the header": 1}),
    ],
)
def test_files_as_people_save_them(tmp_path, content, keys, dropped):
    assert read(save(tmp_path / "t.csv", content), **KEYS, **keys) == (CLEAN, dropped)


@pytest.mark.parametrize(
    "texts",
    [
        ['"Hello" she said', "plain"],
        ['"never closed', "plain"],
        ['"opens here', "would be swallowed", 'closes here"'],
        ['"Whole"', 'a 5" nail'],
    ],
)
@pytest.mark.parametrize("line", ["{}\t{}\n", "{1}\t{0}\n"])
def test_quote_marks_between_tabs_are_text(tmp_path, texts, line):
    content = line.format("text", "label") + "".join(line.format(text, "a") for text in texts)
    rows, _ = read(save(tmp_path / "t.tsv", content), text="text")
    assert [words for _, _, words in rows] == [text.split() for text in texts]


def test_quotes_resolves_an_ambiguous_file(tmp_path):
    path = save(tmp_path / "t.tsv", 'text\tlabel\nplain\ta\n"Whole"\tb\n')
    with pytest.raises(FedpipeError, match=r"t.tsv, line 3.*`quotes: false`"):
        read(path, text="text")
    assert read(path, text="text", quotes=False)[0][1][2] == ['"Whole"']
    assert read(path, text="text", quotes=True)[0][1][2] == ["Whole"]


def test_every_kind_of_file_gives_one_digest(tmp_path):
    records = [{"review": text, "stars": float(n), "author": user} for text, n, user in ROWS]
    json_lines = "".join(json.dumps(record) + "\n" for record in records)
    table = pa.Table.from_pylist(records)
    table = table.set_column(2, "author", table["author"].dictionary_encode())
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=3)
    save(tmp_path / "shards/0.csv", written([HEADER, *ROWS[:2]]))
    save(tmp_path / "shards/1.tsv", written([r[::-1] for r in (HEADER, *ROWS[2:])], delimiter="\t"))
    save(tmp_path / "shards/0.csv.gz", gzip.compress((tmp_path / "shards/0.csv").read_bytes()))
    save(tmp_path / "shards/.DS_Store", b"\0\1")
    save(tmp_path / "shards/README.txt", "About these files")
    sources = [
        save(tmp_path / "t.jsonl", "\ufeff" + json_lines.replace("review", "Review", 1) + "\r\n"),
        save(tmp_path / "download", json_lines),
        save(tmp_path / "t.csv.gz", gzip.compress(written().encode())),
        save(tmp_path / "de.csv", written(delimiter=";").replace(";1;", ";1,0;", 1)),
        save(tmp_path / "t.csv.bz2", bz2.compress(written().encode())),
        save(tmp_path / "t.csv.xz", lzma.compress(written().encode())),
        save(tmp_path / "array.json", json.dumps(records)),
        save(tmp_path / "indented.json", "\ufeff" + json.dumps(records, indent=2)),
        save(tmp_path / "array.jsonl", json.dumps(records)),
        tmp_path / "t.parquet",
        tmp_path / "shards",
    ]
    clean = build(tmp_path, save(tmp_path / "t.csv", written()), **KEYS)
    assert clean.classes == ["1", "2", "10"]
    assert clean.user_names == ["007", "12345678901234567890", "7", "Na Li"]
    assert [build(tmp_path, source, **KEYS).digest for source in sources] == [clean.digest] * 11


@pytest.mark.parametrize("packed", [False, True])
def test_a_table_named_like_a_licence_is_read_if_it_has_the_columns(tmp_path, packed):
    files = {
        "LICENSE.txt": b"text,label\nPermission,granted\n",
        "license_terms.csv": b"file,terms\nlicensed.csv,MIT\n",
        "licensed.csv": b"text,label\none,a\ntwo,a\n",
        "unlicensed.csv": b"text,label\nthree,b\nfour,b\n",
    }
    save_all(tmp_path / "in", {"all.tar.gz": tarred(files)} if packed else files)
    data = build(tmp_path, tmp_path / "in", text="text")
    assert data.classes == ["a", "b"] and sum(map(len, data.parts.values())) == 4


def test_files_named_for_parts_stay_apart(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        for name, rows in ("train", 3), ("dev", 2), ("test", 1):
            archive.writestr(f"pairs_{name}.csv", "a,b,label\n" + "x y,z,1\n" * rows)
    parts = build(tmp_path, tmp_path / "t.zip", text=["a", "b"]).parts
    assert {name: len(part) for name, part in parts.items()} == {"train": 3, "val": 2, "test": 1}
    assert [field.sizes.tolist() for field in parts["test"].text] == [[2], [1]]


@pytest.mark.parametrize(
    ("first", "second", "parts"),
    [
        ("reviewsTrain", "reviewsTest", {"train": 10, "test": 20}),
        ("train", "eval", {"train": 10, "test": 20}),
        ("eval_train", "eval_test", {"train": 10, "test": 20}),
        ("2023", "2024", {"train": 27, "test": 3}),
        ("valid", "test", None),
        ("data", "test", None),
        ("reviews", "reviews_test", None),
    ],
)
def test_parts_are_kept_and_a_test_file_is_never_pooled(tmp_path, first, second, parts):
    for name, rows in (first, 10), (second, 20):
        save(tmp_path / f"in/{name}.csv", "text,label\n" + "x,1\n" * rows)
    source = tmp_path / "in"
    if parts is None:
        with pytest.raises(FedpipeError, match="list them all under `train`"):
            build(tmp_path, source, text="text")
        source, parts = {"train": sorted(source.iterdir())}, {"train": 27, "test": 3}
    assert {k: len(part) for k, part in build(tmp_path, source, text="text").parts.items()} == parts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train.jsonl", '{"text": "x", "label": 1}', "may hold the same rows"),
        ("train.csv.gz", gzip.compress(b"text,label\ny,2\n", mtime=0), "two different files"),
        ("test.csv", "id,text\n1,x\n", "test.csv, line 1.*An earlier file has that column"),
    ],
)
def test_a_conflicting_second_file_is_named(tmp_path, name, content, message):
    save(tmp_path / "train.csv", "text,label\nx,1\n")
    save(tmp_path / name, content)
    with pytest.raises(FedpipeError, match=message):
        read(tmp_path, text="text")


def test_parquet_with_a_column_kept_as_folders(tmp_path):
    table = pa.table({"text": list("xyz"), "label": [1, 2, 3], "who": ["a/b", "c d", None]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["who"])
    expected = [("1", "a/b", ["x"]), ("2", "c d", ["y"])]
    assert read(tmp_path, text="text", user="who") == (expected, {"no user": 1})


FEATURES = [("a", None, [1234.5, -0.25]), ("b", None, [1.125, 1.0])]


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ("x1,x2,label\n1234.5,-2.5e-1,a\n1.125,1,b\n", {}),
        ("x1;x2;label\n1234,5;-0,25;a\n1,125;1;b\n", {}),
        ("x1;x2;label\n1.234,5;−0,25;a\n1,125;TRUE;b\n", {}),
        ("x1\tx2\tlabel\n1\u202f234,5\t-0,25\ta\n1,125\t1\tb\n", {}),
        ('x1,x2,label\n"1,234.5", -.25,a\n1.125,+1,b\n', {}),
        (",X1,label,X2\n0,1234.5,a,-0.25\n1,1.125,b,1\n", {"features": "*"}),
        ('"x1" "x2" "label"\n"1" 1234.5 -0.25 "a"\n"2" 1.125 1 "b"\n', {"features": "*"}),
        ("x1\tx2\tlabel\n1\t1234.5\t-0.25\ta\n2\t1.125\t1\tb\n", {"features": "*"}),
        ("Unnamed: 0.1,...1,x1,x2,label\n0,1,1234.5,-0.25,a\n1,2,1.125,1,b\n", {"features": "*"}),
        ("# x1,x2,label\n1.2345e+03,-2.5e-01,a\n1.125e+00,1.0e+00,b\n", {}),
        ('[{"x1":1234.5,"x2":-0.25,"label":"a"},{"x1":1.125,"x2":1,"label":"b"}]', {}),
        ("id,x1,x2,label\n0,1234.5,-0.25,a\n1,1.125,1,b\n", {"features": "x*"}),
        ('{"x":[1234.5,-0.25],"label":"a"}\n{"x":[1.125,true],"label":"b"}', {"features": "x"}),
    ],
)
def test_numbers(tmp_path, content, keys):
    path = save(tmp_path / "t.txt", content)
    assert read(path, **{"features": ["x1", "x2"], **keys}) == (FEATURES, {})


def test_decimal_resolves_an_ambiguous_number(tmp_path):
    path = save(tmp_path / "t.csv", "x;label\n2;a\n1,125;b\n")
    with pytest.raises(FedpipeError, match=r"t.csv, line 3.*`decimal"):
        read(path, features="x")
    assert [read(path, features="x", decimal=mark)[0][1][2] for mark in ",."] == [[1.125], [1125]]


def test_parquet_features(tmp_path):
    values = np.random.RandomState(0).normal(size=(2500, 3)).astype(np.float32)
    labels = [np.nan, *(np.arange(1, 2500) % 2)]
    columns = {"x.0": values[:, 0], "rest": list(values[:, 1:]), "label": labels}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    data = build(
        tmp_path,
        dict.fromkeys(["train", "test"], tmp_path / "t.parquet"),
        features="*",
        allow_overlap=True,
    )
    assert np.array_equal(data.parts["train"].features, values[1:])
    assert (data.classes, data.info["dropped"]) == (["0", "1"], {"no label": 2})
    pq.write_table(pa.table({"x": [1, None], "label": [0, 1]}), tmp_path / "t.parquet")
    with pytest.raises(FedpipeError, match=r"t.parquet, row 2.*`bad_rows: drop`"):
        read(tmp_path / "t.parquet", features="x", missing="error")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", 'text,label\n"a\nb",1\nc, d,1\n', "line 4: 3 cells.*`bad_rows: drop`"),
        ("t.csv", "text,label,note\na,1,\nc, d,1,\n", "line 3: 4 cells"),
        ("t.csv", "text,label\nbroken\nline,1\n", "line 2: 1 cells"),
        ("t.csv", 'text,label\na,1\n"open,1\nb,2\n', "line 3.*`quotes: false`"),
        ("t.csv", b"text,label\n" + b"a,1\n" * 5000 + b"\xe9,1\n", "line 5002.*`encoding`"),
        ("t.csv", "Title\ntexts;label\na;1\n", "line 2: `text`.*Did you mean 'texts'"),
        ("t.csv", "a,1\nb,2\n", "line 1.*`columns`"),
        ("t.csv", "text,text,label\na,b,1\n", "2 columns are called 'text'"),
        ("t.csv", "\n", "is empty"),
        ("t.xlsx", b"PK\x03\x04", "Save the sheet as CSV"),
        ("t.parquet", b"PAR1 cut short", "cannot be read as Parquet"),
        ("t.json", '[{"text": "a", "label": 1}, 2]', "row 2: not a JSON object"),
        (
            "t.json",
            '[{"text": "a", "label": ' + "9" * 5000 + "}]",
            "cannot be read as one JSON value",
        ),
        ("t.json", '[{"text": "a", "label": 1}', "cannot be read as one JSON value"),
        ("t.json", '{"text": {"0": "a"}, "label": {"0": 1}}', "line 1.*orient='records'"),
        ("t.jsonl", '{"text": "a", "label": 1}\n{"text": "b', "line 2: not a JSON object"),
        ("t.jsonl", '{"text": "a", "label": 1}\n{"label": 1}', "line 2.*no key 'text'"),
        ("t.jsonl", '{"text": "a", "label": [1, 2]}', "line 1: 'label' holds a list"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_errors_name_file_line_and_key(tmp_path, name, content, message):
    with pytest.raises(FedpipeError, match=f"{name}.*{message}"):
        read(save(tmp_path / name, content), text="text")


@pytest.mark.parametrize("cell", ["", "NA", "nan", "inf", "1e39", "12%"])
def test_what_is_no_number_stops_the_build_or_is_counted(tmp_path, cell):
    path = save(tmp_path / "t.csv", f"x,label\n1,a\n{cell},b\n")
    with pytest.raises(FedpipeError, match=r"t.csv, line 3: 'x' holds.*`bad_rows: drop`"):
        read(path, features="x", missing="error")
    assert read(path, features="x", bad_rows="drop") == ([("a", None, [1])], {"not a number": 1})


@pytest.mark.parametrize(
    "keys",
    [{}, {"text": "a", "features": "b"}, {"text": list("abc")}, {"text": "a", "encoding": "zip"}],
)
def test_bad_keys_fail_before_any_file_is_read(keys):
    with pytest.raises(FedpipeError, match=r"`text`|`encoding`"):
        TABLE.is_text(parse_options(TABLE.options, keys))


@pytest.mark.parametrize(("name", "first"), [("t.csv", "text,label"), ("t.jsonl", "")])
def test_a_line_past_the_limit_is_refused(tmp_path, name, first):
    path = save(tmp_path / name, f"{first}\n")
    os.truncate(path, 1 << 30)  # a hole, which takes no disk space
    with pytest.raises(FedpipeError, match=f"{name}, line 2: longer than the limit of 67,108,864"):
        read(path, text="text")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.text('ab ",;\n', max_size=6), min_size=1), st.sampled_from(",;\t"))
def test_what_a_csv_writer_wrote_round_trips(tmp_path_factory, texts, delimiter):
    content = written([["text", "label"], *([text, "1"] for text in texts)], delimiter=delimiter)
    rows, dropped = read(save(tmp_path_factory.getbasetemp() / "own.csv", content), text="text")
    assert ([words for _, _, words in rows], dropped) == ([text.split() for text in texts], {})


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.text('a1."{\0', max_size=4).map("{}\t1".format) | st.text("a1\t, ", max_size=4)))
def test_every_line_is_a_row_or_is_counted(tmp_path_factory, lines):
    content = "".join(f"{line}\n" for line in ["x\tlabel", *lines])
    path = save(tmp_path_factory.getbasetemp() / "fuzz.tsv", content)
    for key in "text", "features":
        try:
            rows, dropped = read(path, bad_rows="drop", **{key: "x"})
        except FedpipeError as error:
            assert "fuzz.tsv, line" in str(error)
        else:
            assert len(rows) + sum(dropped.values()) == len(lines)
