import csv
import io
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedpipe import FedpipeError
from tests.samples import sample
from tests.sources.files import read, save_all, seeded
from tests.text.chain import build, sentences

HEADER = ["gold_label", "sentence1", "sentence2"]
ROWS = [
    ["neutral", '"Stop", says a sign; twice.', "n/a"],
    ["-", "No one agrees.", "None."],
    ["entailment", "A café.", 'It says "open"'],
]
CLEAN = (
    [("all", label, None, *pair) for label, *pair in ROWS if label != "-"],
    {"no majority label": 1},
)


def official(rows):
    return "".join("\t".join(row) + "\n" for row in [HEADER, *rows])


def jsonl(rows, keys=HEADER):
    return "".join(
        json.dumps(dict(zip(keys, row, strict=True)), ensure_ascii=False) + "\n" for row in rows
    )


def spreadsheet(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows([HEADER, *rows])
    return out.getvalue()


def test_the_three_layouts_of_the_real_files_give_the_same_rows(tmp_path):
    with zipfile.ZipFile(sample("snli_1.0.zip")) as archive:
        names = [name for name in archive.namelist() if name.endswith(".txt")]
        archive.extractall(tmp_path / "txt", names)
    assert read(tmp_path / "txt", "snli") == read(sample("snli_1.0.zip"), "snli")
    raw, tokenized = (
        build(tmp_path, sample(n), "snli") for n in ("snli_1.0.zip", "snli-infersent")
    )
    assert raw.digest == tokenized.digest
    assert raw.classes == ["entailment", "neutral", "contradiction"]
    assert len(raw.parts["train"]) == 998
    assert np.bincount(raw.parts["val"].labels).tolist() == [3329, 3235, 3278]
    assert np.bincount(raw.parts["test"].labels).tolist() == [3368, 3219, 3237]
    assert raw.info["dropped"] == {"no majority label": 2 + 158 + 176}
    for field in (0, 1):
        lines = sample(f"snli-infersent/s{field + 1}.train").read_text("utf-8").splitlines()
        assert sentences(raw, "train", field) == [line.strip() for line in lines]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", official(ROWS)),
        ("a.TXT", "\ufeffSNLI, a sample\r\n\r\n" + official(ROWS).replace("\n", "\r\n\t\t\r\n")),
        (
            "a.txt",
            official(ROWS).replace("gold_label", "Gold Label").replace("neutral", " Neutral"),
        ),
        ("a.tsv", spreadsheet(ROWS, delimiter="\t")),
        ("a.csv", spreadsheet(ROWS)),
        ("a.csv", spreadsheet(ROWS, delimiter=";", quoting=csv.QUOTE_ALL)),
        ("a.jsonl", "\ufeff" + jsonl(ROWS).replace("\n", "\r\n\r\n")),
        (
            "a.jsonl",
            jsonl(
                [[n, *row[1:]] for n, row in zip((1, -1, 0), ROWS, strict=True)],
                ("label", "premise", "hypothesis"),
            ),
        ),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content):
    assert read(save_all(tmp_path, {name: content}) / name, "snli") == CLEAN


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.txt": official(ROWS).encode("cp1252")}, "not utf-8 text"),
        ({"train.txt": official(ROWS).encode("utf-16-le")}, "not utf-8 text"),
        ({"train.txt": official([["neutral", "half a row"]])}, "line 2: . cells"),
        ({"train.txt": official([["maybe", "a", "b"]])}, "line 2: the label 'maybe'"),
        ({"train.txt": "a\tb\tc\n"}, "no header"),
        ({"train.jsonl": jsonl(ROWS)[:-5]}, "line 3: not a whole JSON object"),
        ({"train.jsonl": '{"gold_label": "neutral"}'}, "line 1: a row needs"),
        (
            {"s1.train": "a\nb\n", "s2.train": "a\n", "labels.train": "neutral\n" * 2},
            "s2.train has 1",
        ),
        ({"s1.train": "a\n", "labels.train": "neutral\n"}, "without a file s2"),
        ({"README.txt": "hello"}, "holds no SNLI files"),
    ],
)
def test_errors_name_the_cause(tmp_path, files, message):
    with pytest.raises(FedpipeError, match=message):
        read(save_all(tmp_path, files), "snli")


SENTENCE = st.text('ab é",;\\\x85\u2028', max_size=8).map(lambda text: f"{text}.")


@seeded
@given(st.lists(st.tuples(st.just("neutral"), SENTENCE, SENTENCE), min_size=1, max_size=4))
def test_any_sentences_round_trip_from_any_layout(tmp_path_factory, rows):
    files = {
        "txt/train.txt": official(rows),
        "csv/train.csv": spreadsheet(rows),
        "json/train.jsonl": jsonl(rows),
    }
    for place, role in enumerate(("labels", "s1", "s2")):
        files[f"three/{role}.train"] = "".join(f"{row[place]}\n" for row in rows)
    for folder in save_all(tmp_path_factory.mktemp("snli"), files).iterdir():
        assert read(folder, "snli") == ([("all", y, None, *pair) for y, *pair in rows], {})
