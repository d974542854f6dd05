"""Each way in which a table could be misread, in every type of file, and its clean neighbours."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import fedpipe
from fedpipe import FedpipeError
from tests.sources.building import built, csv_text
from tests.sources.files import picture, read, save_all
from tests.sources.hub_tables import parquet

ROWS = 60


def excel(frame):
    frame.to_excel(content := io.BytesIO(), index=False)
    return content.getvalue()


WRITERS = {
    "csv": lambda frame: frame.to_csv(index=False),
    "jsonl": lambda frame: frame.to_json(orient="records", lines=True),
    "json": lambda frame: frame.to_json(orient="records"),
    "parquet": lambda frame: frame.to_parquet(),
    "xlsx": excel,
}
every_type = pytest.mark.parametrize("kind", WRITERS)
typed = pytest.mark.parametrize("kind", ["jsonl", "parquet", "xlsx"])


def frame(rows=ROWS, seed=0, **columns):
    rng = np.random.default_rng(seed)
    own = {"x": rng.normal(size=rows).round(4), "label": rng.choice(["a", "b"], rows)}
    return pd.DataFrame(own | {k: np.resize(np.array(v, object), rows) for k, v in columns.items()})


def build(folder, table, kind="csv", **keys):
    files = table if isinstance(table, dict) else {"all": table}
    written = {f"{name}.{kind}": WRITERS[kind](one.infer_objects()) for name, one in files.items()}
    return built(folder, written, **{"features": "*"} | keys)


def count(data):
    return sum(map(len, data.parts.values()))


def numbers(folder, text, **keys):
    rows, _ = read(save_all(folder, {"t.csv": text}), "table", features=["a", "b"], **keys)
    return [row[3] for row in rows]


@pytest.mark.parametrize(
    "others",
    [
        ["10.0.0.1", "10.0.0.2"],
        ["192.168.100.101", "192.168.100.102"],
        ["31.12.2020", "01.01.2021"],
        ["1.2.3", "2.0.1"],
        ["1,2,3", "4,5,6"],
    ],
)
@pytest.mark.parametrize("delimiter", ",\t")
def test_a_column_of_texts_decides_no_decimal_mark(tmp_path, others, delimiter):
    rows = [["a", "b", "label"], [others[0], "6.096", "x"], [others[1], "7.410", "y"]]
    found = numbers(tmp_path, csv_text(*rows, delimiter=delimiter))
    np.testing.assert_allclose(found, [[0, 6.096], [1, 7.41]])


@pytest.mark.parametrize(
    "text, expected",
    [
        ("a;b;label\n0,5;0.25;x\n1,125;1.125;y\n", [[0.5, 0.25], [1.125, 1.125]]),
        ("a;b;label\n0,5;1.125;x\n1;2;y\n", [[0.5, 1125], [1, 2]]),
        ('a,b,label\n0.5,"1,125",x\n1,2,y\n', [[0.5, 1125], [1, 2]]),
        ("a,b,label\n1.234.567,1.125,x\n1.000,2,y\n", [[1234567, 1.125], [1000, 2]]),
        ("a;b;label\n1.234.567;1.125;x\n1;2;y\n", None),
        ('a,b,label\n"1,2",1.125,x\n3,2,y\n', None),
    ],
)
def test_only_a_column_that_cannot_tell_borrows_its_mark(tmp_path, text, expected):
    if expected is None:
        with pytest.raises(FedpipeError, match=r"line 2: '1\.125' in 'b'.*`decimal"):
            numbers(tmp_path, text)
    else:
        assert numbers(tmp_path, text) == expected


def test_a_mark_that_was_assumed_is_not_contradicted_later(tmp_path, monkeypatch):
    monkeypatch.setattr("fedpipe.sources.formats.text_file._BYTES_AT_ONCE", 16)
    monkeypatch.setattr("fedpipe.sources.formats.csv_file._chunk_size", lambda width: 16)
    with pytest.raises(FedpipeError, match=r"line 2: '1\.125'.*`decimal"):
        numbers(tmp_path, "a\tb\tlabel\n" + "1\t1.125\tx\n" * 9 + "0,5\t2\ty\n")


CODES = ["250.0", "250.00", "345.1", "345.10"]


@every_type
def test_codes_stay_apart_as_labels_users_and_categories(tmp_path, kind):
    codes = [*CODES, "7", "7.0", "V45"]
    table = frame(140, label=codes, who=codes[::-1], c=codes * 2 + ["7"])
    data = build(tmp_path, table, kind, user="who", categorical="c")
    assert data.classes == data.user_names == codes and data.warnings == []
    assert data.info["feature_names"][1:] == [f"c={code}" for code in codes]
    new = fedpipe.load(data.path.parent).encode([{"x": 0, "c": "345.10"}, {"x": 0, "c": "250.000"}])
    assert new[:, 1:].tolist() == [[0, 0, 0, 1, 0, 0, 0], [0] * 7]


@typed
def test_what_the_file_types_as_text_stays_text(tmp_path, kind):
    table = frame(label=["1.10", "2.0", "1e3"], zip=["01067", "10115"], c=CODES)
    data = build(tmp_path, table, kind)
    assert data.classes == ["1.10", "2.0", "1e3"] and data.warnings == []
    assert data.info["feature_names"] == ["x", "zip=01067", "zip=10115", *(f"c={c}" for c in CODES)]


@typed
def test_many_numbers_stored_as_text_need_a_key(tmp_path, kind):
    table = frame(age=list(map(str, range(20, 45))))
    with pytest.raises(FedpipeError, match=r"'age'.*`numeric`.*`categorical`"):
        build(tmp_path, table, kind)
    assert build(tmp_path, table, kind, numeric="age").info["feature_names"] == ["x", "age"]


def test_in_csv_a_column_of_numbers_has_one_name_for_each(tmp_path):
    table = frame(label=["1", "1.0", "2e0", "NA"], who=["7", "7.0", "8", "8", "NA"])
    data = build(tmp_path, table, user="who")
    assert (data.classes, data.user_names) == (["1", "2"], ["7", "8"])
    assert data.info["dropped"] == {"no label": 15, "no user": 9}
    assert build(tmp_path, frame(label=CODES), task="classification").classes == CODES


def test_label_map_tells_codes_apart(tmp_path):
    table = frame(label=["345.1", "345.10", "V45"])
    assert build(tmp_path / "a", table, "jsonl", label_map={"345.10": "x"}).classes[0] == "345.1"
    with pytest.raises(FedpipeError, match=r"could be the label '345\.1' or '345\.10'"):
        build(tmp_path, table, label_map={345.1: None})
    kept = build(tmp_path, table, label_map={"345.1": None, "345.10": "345.10"})
    assert kept.classes == ["345.10", "V45"]


@pytest.mark.parametrize("label_map", [{0: "bad", 2: None}, {"poor": "bad", "other": None}])
def test_label_map_takes_a_class_label_by_its_number_or_its_name(tmp_path, label_map):
    content = parquet(
        {"x": [0.5, 1, 2, 3], "label": [0, 1, 2, -1]}, label=["poor", "fine", "other"]
    )
    files = dict.fromkeys(["train.parquet", "test.parquet"], content)
    data = built(tmp_path, files, features="x", label_map=label_map)
    assert (data.classes, data.parts["test"].labels.tolist()) == (["bad", "fine"], [0, 1])


@every_type
@pytest.mark.parametrize("wider", ["east", "west"])
def test_a_column_that_only_one_file_has_is_named(tmp_path, kind, wider):
    files = {"east": frame(seed=1), "west": frame(seed=2)}
    files[wider]["extra"] = 0.5
    with pytest.raises(FedpipeError, match=rf"west\.{kind}.*'extra'.*`exclude`"):
        build(tmp_path, files, kind)
    assert build(tmp_path, files, kind, exclude="extra").info["feature_names"] == ["x"]


def test_a_key_that_json_shows_late_is_a_column(tmp_path):
    records = frame(300).to_dict("records")
    records[250]["late"] = 5.0
    data = built(tmp_path, {"t.jsonl": "\n".join(map(json.dumps, records))}, features="*")
    assert data.info["feature_names"] == ["x", "late", "late is missing"]


@pytest.mark.parametrize("kind", ["csv", "xlsx", "jsonl"])
@pytest.mark.parametrize(
    "strays, reason",
    [
        ([{"label": "measured in spring"}, {"label": "n=60"}], "a note beside the table"),
        ([{"site": "Total", "x": 1, "n": 5, "label": "a"}], "a total"),
        ([{"site": word, "x": 1, "n": 5, "label": "a"} for word in ("Sum", "Mean:")], "a total"),
        ([{"site": "north Total", "x": 1, "n": 5, "label": "b"}], "a total"),
        ([{"site": "s", "x": 60 * 3.5, "n": 30 * 7, "label": "b"}], "a total"),
    ],
)
def test_notes_and_totals_are_left_out_and_counted(tmp_path, kind, strays, reason):
    table = frame(site=["north", "s", "s"], x=[3.25, 3.75, 3.5], n=[2, 5])
    data = build(tmp_path, pd.concat([table, pd.DataFrame(strays)]), kind, allow_overlap=True)
    assert data.info["dropped"] == {reason: len(strays)}
    assert data.digest == build(tmp_path / "clean", table, kind, allow_overlap=True).digest


def test_a_note_with_a_text_and_a_label_is_refused(tmp_path):
    table = pd.concat([frame(), pd.DataFrame([{"x": "Source:", "label": "our survey"}])])
    with pytest.raises(FedpipeError, match=r"line 62 has the label 'our survey'.*label_map"):
        build(tmp_path, table, features=None, text="x")


def test_a_first_label_in_another_unicode_form_is_no_note(tmp_path):
    table = frame(label=["café", "tea"], text=[f"text {n}" for n in range(ROWS)])
    table.loc[0, "label"] = "cafe\u0301"
    assert build(tmp_path, table, features=None, text="text").classes == ["café", "tea"]


def test_rows_without_features_and_names_like_total_are_data(tmp_path):
    table = frame(grade=["Average", "Good"], test=["protein", "protein total", "protein total"])
    table.loc[59, ["x", "grade", "test"]] = None
    data = build(tmp_path, table)
    assert (count(data), data.warnings) == (ROWS, [])


SHUFFLED = np.random.default_rng(0).permutation
SPREAD = np.random.default_rng(0).choice(10**6, ROWS, replace=False)


@pytest.mark.parametrize(
    "name, values, kind",
    [
        ("patient_no", SPREAD, "csv"),
        ("id", ["", *(f"{n}.0" for n in SPREAD[1:])], "csv"),
        ("MRN", 10**11 + SHUFFLED(ROWS), "parquet"),
        ("SubjectID", [f"{n:x}-{n % 7}" for n in SPREAD], "jsonl"),
        ("uuid", [f"{n:x}" if n % 2 else str(n) for n in SPREAD], "csv"),
        ("n", range(ROWS), "xlsx"),
        ("n", SHUFFLED(ROWS) + 100, "json"),
        ("n", np.sort(SHUFFLED(90)[:ROWS]), "csv"),
        ("who", [f"P{n:03}" for n in SHUFFLED(ROWS)], "csv"),
        ("seen", [f"2020-01-{n % 28 + 1:02} 09:{n:02}" for n in range(ROWS)], "csv"),
    ],
)
def test_a_star_leaves_ids_and_dates_and_says_so(tmp_path, name, values, kind):
    table = frame(**{name: list(values)})
    data = build(tmp_path, table, kind)
    assert data.info["feature_names"] == ["x"] and f"leaves out {name!r}" in data.warnings[0]
    assert build(tmp_path, table, kind, exclude=name).warnings == []


def test_a_saved_index_is_left_and_naming_a_column_takes_it(tmp_path):
    table = frame(specimen=SPREAD).infer_objects().set_index("specimen")
    assert build(tmp_path, table, "parquet").info["feature_names"] == ["x"]
    named = build(tmp_path, table, "parquet", features=["*", "specimen"])
    assert (named.info["feature_names"], named.warnings) == (["x", "specimen"], [])


def test_a_counter_that_the_first_rows_do_not_show_is_refused(tmp_path):
    with pytest.raises(FedpipeError, match=r"'n' counts up like an id\. Name it in `exclude`"):
        build(tmp_path, frame(9000, n=SHUFFLED(9000)))


@pytest.mark.parametrize(
    "name, values",
    [
        ("income", SPREAD),
        ("income", np.sort(SPREAD)),
        ("age_at_index", SPREAD),
        ("body_mass_index", SPREAD / 7),
        ("number_of_cells", SPREAD),
        ("hour", np.arange(ROWS) % 24),
        ("store_id", np.arange(ROWS) % 7),
    ],
)
def test_distinct_values_alone_are_no_id(tmp_path, name, values):
    data = build(tmp_path, frame(**{name: values}))
    assert (data.info["feature_names"], data.warnings) == (["x", name], [])


@pytest.mark.parametrize(
    "labels, kind",
    [
        (range(150_000, 450_000, 5000), "csv"),
        (range(18, 70), "parquet"),
        ([1.5, 2, 2.5], "jsonl"),
        (["1,5", "2", "2,5"], "csv"),
        ([f"${n},000" for n in range(40)], "xlsx"),
    ],
)
def test_many_numbers_or_fractions_need_a_task(tmp_path, labels, kind):
    table = frame(120, label=list(labels))
    with pytest.raises(FedpipeError, match=r"`task: regression`.*`task: classification`"):
        build(tmp_path, table, kind)
    assert len(build(tmp_path, table, kind, task="classification").classes) == len(labels)


@pytest.mark.parametrize(
    "labels", [range(100), [n for n in range(1, 63) if n % 9], [3, 4, 5, 8], [100, 200, 404]]
)
def test_whole_numbers_that_fill_a_range_or_are_few_are_classes(tmp_path, labels):
    data = build(tmp_path, frame(1000, label=list(labels)))
    assert (data.classes, data.warnings) == (list(map(str, labels)), [])


FLAGS = [[1, 0, 1], [0, 1, 0], [0, 0, 0]]


def flags(folder, kind, cells, **keys):
    table = pd.DataFrame({"x": np.arange(len(cells)) / 2, "label": cells})
    data = build(folder, {"train": table, "test": table}, kind, task="multilabel", **keys)
    return data.parts["train"].labels.tolist()


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("odd, key", [(-1, -1), (None, "")])
@pytest.mark.parametrize("as_object", [False, True])
def test_a_flag_that_is_unknown_needs_label_map(tmp_path, kind, odd, key, as_object):
    rows = [[1, odd, 1], *FLAGS[1:]]
    cells = [dict(zip("abc", row, strict=True)) if as_object else row for row in rows]
    with pytest.raises(FedpipeError, match=f"`label_map: {{{json.dumps(key)}: 0}}`"):
        flags(tmp_path, kind, cells)
    assert flags(tmp_path, kind, cells, label_map={key: 0}) == FLAGS
    assert len(flags(tmp_path, kind, cells, label_map={key: None})) == 2


@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet"])
def test_a_blank_beside_other_columns_of_labels_needs_label_map(tmp_path, kind):
    table = frame(l_a=[1, 0, None], l_b=[0, 1, 1, 0])
    keys = {"features": "x", "label": "l_*", "task": "multilabel"}
    with pytest.raises(FedpipeError, match=r"'l_a' is blank beside others.*label_map"):
        build(tmp_path, table, kind, **keys)
    assert count(build(tmp_path, table, kind, **keys, label_map={"": 0})) == ROWS


@pytest.mark.parametrize(
    "cells, expected",
    [
        ([{"a": 1.0, "c": 1.0}, {"b": True, "a": 0.0}, {}], FLAGS),
        ([[0, 2], [1], []], FLAGS),
        ([["a", "c"], ["b", None], []], FLAGS),
        ([[1.0, 0.0, 1.0], None, [0.0, 1.0, 0.0]], FLAGS[:2]),
        ([[0, 1], [1], [0]], [[1, 1], [0, 1], [1, 0]]),
    ],
)
def test_objects_and_lists_of_labels(tmp_path, cells, expected):
    assert flags(tmp_path, "jsonl", cells) == expected


@pytest.mark.parametrize(
    "cells", [[[0.2, 0.9], [0.7, 0.1]], [[0, 2, 0], [1, 0, 0]], [[3, -1], [4, 5]]]
)
def test_scores_counts_and_padding_are_no_names(tmp_path, cells):
    with pytest.raises(FedpipeError, match="label_map"):
        flags(tmp_path, "jsonl", cells)


@pytest.mark.parametrize("labels", [["a|b", "a", "b", "b; a"], ["[0, 1]", "[1, 1]"]], ids=str)
def test_lists_of_labels_need_a_task(tmp_path, labels):
    with pytest.raises(FedpipeError, match=r"`task: multilabel`.*`task: classification`"):
        build(tmp_path, frame(label=labels))
    assert build(tmp_path, frame(label=labels), task="classification").classes == sorted(labels)


def test_classes_with_commas_are_no_lists(tmp_path):
    labels = ["(0, 5]", "(5, 9]", "Health", "Health, Mind", "Home, Garden"]
    assert build(tmp_path, frame(label=labels)).classes == labels


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_a_gap_within_a_list_of_features_is_as_missing_says(tmp_path, kind):
    table = pd.DataFrame({"v": [[1.0, 2.0], [3.0, None], [8.0, 6.0]], "label": [*"aba"]})
    files = {"train": table, "test": table[:1]}
    features = build(tmp_path, files, kind).parts["train"].features
    assert features.tolist() == [[1, 2, 0], [3, 4, 1], [8, 6, 0]]
    with pytest.raises(FedpipeError, match="2: 'v' holds no value, and `missing` is error"):
        build(tmp_path, files, kind, missing="error")


def in_folders(folder, format, names, **keys):
    files = {}
    for n, name in enumerate(list(names) * 4):
        is_image = format == "images"
        content = picture(np.full((2, 2), [n, 255], np.uint8)) if is_image else f"text {n}"
        files[f"{name}/{n}.{'png' if is_image else 'txt'}"] = content
    return built(folder, files, format=format, **keys)


in_any_folders = pytest.mark.parametrize("format", ["images", "class_folders"])


@in_any_folders
@pytest.mark.parametrize("stray", ["test", "val_images", "thumbnails", "cat - Copy", "dog (1)"])
def test_a_folder_beside_the_classes_is_no_class(tmp_path, format, stray):
    with pytest.raises(FedpipeError, match=r"may lie beside the data.*label_map"):
        in_folders(tmp_path, format, ["cat", "dog", stray])
    assert in_folders(tmp_path, format, [], label_map={stray: None}).classes == ["cat", "dog"]
    assert stray in in_folders(tmp_path, format, [], label_map={stray: stray}).classes


@in_any_folders
@pytest.mark.parametrize("names", ["train2017 val2017", "seg_train seg_test seg_pred"])
def test_folders_that_name_parts_are_no_classes(tmp_path, format, names):
    with pytest.raises(FedpipeError, match="no classes but parts"):
        in_folders(tmp_path, format, names.split())


@in_any_folders
@pytest.mark.parametrize(
    "names", ["bus car train", "control test", "invalid valid", "a b bullet_train c test_tube"]
)
def test_classes_may_be_named_like_parts(tmp_path, format, names):
    assert in_folders(tmp_path, format, [*names.split(), "@eaDir"]).classes == names.split()


def test_a_note_under_labelled_lines_is_refused(tmp_path):
    lines = "".join(f"{'ab'[n % 2]} text {n}\n" for n in range(ROWS))
    with pytest.raises(FedpipeError, match=r"'Source' may be a class.*label_map"):
        built(tmp_path, {"t.txt": lines + "Source: our survey\n"}, format="label_lines")
    within = lines.replace("a text 30", "c text 30")
    assert built(tmp_path, {"t.txt": within}, format="label_lines").classes == [*"abc"]
