"""Categories and gaps, against pandas and scikit-learn."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

import fedpipe
from fedpipe import FedpipeError
from fedpipe.report.inspect import describe
from fedpipe.sources.formats import blocks, csv_file, text_file
from fedpipe.sources.formats.table import features
from tests.sources.building import built


def in_small_blocks(monkeypatch, rows):
    monkeypatch.setattr(blocks, "_BLOCK_SIZE", 5 * rows)
    monkeypatch.setattr(text_file, "_BYTES_AT_ONCE", 4 * rows)
    monkeypatch.setattr(csv_file, "_chunk_size", lambda width: rows * width)


def frame(count, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.integers(20, 60, count) / 2,
            "town": rng.choice(["Graz", "Åre", "a, b", "=1+1"], count),
            "zip": rng.choice([9, 10, 700], count).astype(float),
            "smokes": rng.random(count) < 0.5,
            "label": rng.integers(2, size=count),
        }
    )
    for name in ("age", "town", "zip"):
        table[name] = table[name].mask(rng.random(count) < 0.2)
    table.loc[:20, "town"] = None  # so that the first blocks do not show what the column holds
    return table


def expected(train, table):
    def one_hot(name):
        seen = sorted(train[name].dropna().unique())
        encoder = OneHotEncoder(categories=[seen], handle_unknown="ignore", sparse_output=False)
        filled = table[[name]].fillna(-1 if name == "zip" else "")
        return encoder.fit_transform(filled), table[[name]].isna()

    age = SimpleImputer(add_indicator=True).fit(train[["age"]]).transform(table[["age"]])
    return np.hstack([age, *one_hot("town"), *one_hot("zip"), table[["smokes"]]]).astype(np.float32)


WRITERS = {
    "csv": lambda table: table.to_csv(),
    "r.csv": lambda table: table.to_csv(na_rep="NA", index=False, quoting=2),
    "de.csv": lambda table: table.to_csv(sep=";", decimal=",", na_rep="?", lineterminator="\r\n"),
    "sas.csv": lambda table: table.to_csv(sep=";", decimal=",", na_rep=".", index=False),
    "powershell.json": lambda table: table.to_json(orient="records", indent=2).encode("utf-16"),
    "jsonl": lambda table: table.to_json(orient="records", lines=True),
    "parquet": lambda table: table.astype({"town": "category"}).to_parquet(),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_all_is_fitted_on_the_train_part_and_applies_to_new_rows(tmp_path, monkeypatch, kind):
    in_small_blocks(monkeypatch, 16)
    train, test = frame(200, 0), frame(60, 1)
    test.loc[30, ["age", "town", "zip"]] = 1000, "Unseen", 5
    files = {f"{name}.{kind}": WRITERS[kind](t) for name, t in (("train", train), ("test", test))}
    data = built(tmp_path, files, features="*", categorical="ZIP")
    for name, table in (("train", train), ("test", test)):
        np.testing.assert_array_equal(data.parts[name].features, expected(train, table))
    fed = fedpipe.load(data.path.parent)
    for new in (test, test.convert_dtypes(), test.to_dict("records"), test.to_dict("list")):
        assert np.array_equal(fed.encode(new), data.parts["test"].features)
    assert data.info["feature_names"][:3] == ["age", "age is missing", "town==1+1"]
    gaps = pd.concat([train, test]).isna().sum()
    assert data.info["missing_values"] == gaps[gaps > 0].to_dict()
    assert data.info["unseen_categories"] == {"town": 1, "zip": 1} and data.warnings == []
    assert "unseen categories   'town' 1, 'zip' 1" in describe(data.path)


def test_held_out_rows_do_not_enter_the_mean(tmp_path):
    text = "x,label\n" + "".join(f"{n * n if n % 3 else ''},{n % 2}\n" for n in range(60))
    x, gap = built(tmp_path, text, features="x", test_ratio=0.5).parts["train"].features.T
    assert x[gap == 1] == pytest.approx(x[gap == 0].mean())


def test_a_gap_in_the_test_part_alone_adds_no_feature(tmp_path):
    files = {"train.csv": "x,c,label\n1,u,a\n3,v,b\n", "test.csv": "x,c,label\nNA,,a\n"}
    assert built(tmp_path, files, features="*").parts["test"].features.tolist() == [[2, 0, 0]]


@pytest.mark.parametrize("gap", ["None", ".", " . ", "#NULL!"])
def test_a_gap_among_numbers_does_not_decide_the_decimal_mark(tmp_path, gap):
    text = f"x;garage;label\n{gap};None;1\n1,5;small;2\n2,5;None;3\n9;small;{gap}\n"
    data = built(tmp_path, {"train.csv": text, "test.csv": text}, features="*", task="regression")
    assert data.info["feature_names"] == ["x", "x is missing", "garage=None", "garage=small"]
    assert data.parts["train"].features.tolist() == [[2, 1, 1, 0], [1.5, 0, 0, 1], [2.5, 0, 1, 0]]
    assert data.info["dropped"] == {"no target": 2}
    new = fedpipe.load(data.path.parent).encode([{"x": gap, "garage": "None"}])
    assert new.tolist() == [[2, 1, 1, 0]]


@pytest.mark.parametrize("cells", [("1", "two"), ("one", "two", "3"), ("", "1", "inf")])
def test_a_mixed_column_is_an_error_that_names_the_key(tmp_path, cells):
    text = "x,label\n" + "".join(f"{cell},a\n" for cell in cells)
    with pytest.raises(FedpipeError, match=rf"line {len(cells) + 1}: 'x' .*`categorical`"):
        built(tmp_path, text, features="x")


@pytest.mark.parametrize("missing, kept", [(None, [2, 4]), ("mean", [3, 2, 4])])
def test_bad_rows_drop_leaves_out_what_is_no_number(tmp_path, missing, kept):
    text = "x,c,label\nnone yet,u,a\n,u,a\n2,,b\n4,v,a\n"
    files, keys = {"train.csv": text, "test.csv": text}, {"bad_rows": "drop", "missing": missing}
    data = built(tmp_path, files, features="*", **keys)
    assert data.parts["train"].features[:, 0].tolist() == kept
    assert data.info["dropped"] == {"not a number": 2 * (4 - len(kept))}


def test_too_many_categories_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "MAX_CATEGORIES", 5)
    with pytest.raises(FedpipeError, match="'town' has more than the limit of 5 categories"):
        built(tmp_path, "town,label\n" + "".join(f"n{k},a\n" for k in range(9)), features="*")


def test_groups_are_kept_and_are_features_only_by_name(tmp_path):
    text = "x,Region,site,label\n1,west,s,a\n2,,s,b\n3,east,t,a\n"
    files = {"train.csv": text, "test.csv": text.replace("Region", "region")}
    data = built(tmp_path, files, features="*", groups=["region", "site"], user="site")
    assert data.groups == {"Region": ["(missing)", "east", "west"], "site": ["s", "t"]}
    assert data.parts["test"].groups.tolist() == [[2, 0], [0, 0], [1, 1]]
    assert data.info["feature_names"] == ["x"]
    both = built(tmp_path, files, features=["site"], groups="site")
    assert both.info["feature_names"] == ["site=s", "site=t"]


@pytest.mark.parametrize(
    "source, names",
    [
        ("folder", ["north/train.csv", "north/test.csv", "south/train.csv", "south/test.csv"]),
        ("folder", ["train/north/a.csv", "test/north/a.csv", "train/south/a.csv"]),
        ("folder", ["north/train/a.csv", "north/test/a.csv", "south/train/a.csv"]),
        ("file", ["north_train.csv", "test-north.csv", "southTrain.csv"]),
        ("file", ["train/north.csv", "test/north.csv", "train/south.csv"]),
    ],
)
@pytest.mark.parametrize("keys", [{"features": "x"}, {"format": "lines"}])
def test_files_and_folders_name_users(tmp_path, source, names, keys):
    data = built(tmp_path, dict.fromkeys(names, "x,label\n1,a\n"), user_from=source, **keys)
    assert data.user_names == ["north", "south"] and data.parts["train"].users[-1] == 1


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"features": "x", "user_from": "file"}, "names no user. Try `user_from: folder`"),
        ({"features": "x", "categorical": "y"}, "`categorical` names an unknown feature 'y'"),
        ({"text": "x", "missing": "error"}, "no effect without `features`"),
        ({"text": "x", "label": ["a", "b"]}, "`label` names one column"),
        ({"text": "x", "user": "x", "user_from": "file"}, "Keep one"),
        ({"format": "lines", "task": "regression"}, "is for labelled rows"),
    ],
)
def test_keys_that_cannot_work(tmp_path, keys, message):
    with pytest.raises(FedpipeError, match=message):
        built(tmp_path, dict.fromkeys(["train.csv", "test.csv"], "x,label\n1,a\n"), **keys)


def test_excluded_columns_are_left_out_of_a_pattern(tmp_path):
    text = "Pupil ID,age,class_id,note,label\n7,11,1,x,a\n8,12,2,y,b\n"
    files = {"train.csv": text, "test.csv": text}
    data = built(tmp_path, files, features="*", exclude=["*id", "NOTE"])
    assert data.info["feature_names"] == ["age"]
    assert data.parts["train"].features.tolist() == [[11], [12]]
    with pytest.raises(FedpipeError, match=r"`exclude` names an unknown column 'nots'.*'note'"):
        built(tmp_path / "misspelt", files, features="*", exclude="nots")
    with pytest.raises(FedpipeError, match="in `features` and in `exclude`"):
        built(tmp_path / "both", files, features=["age", "note"], exclude="note")


@pytest.mark.parametrize("orient", ["split", "table"])
def test_a_whole_table_in_one_json_object_is_told_how_to_be_saved(tmp_path, orient):
    with pytest.raises(FedpipeError, match="orient='records'"):
        built(tmp_path, {"all.json": frame(30, 0).to_json(orient=orient)}, features="*")


def test_the_bins_of_pandas_cut_are_categories(tmp_path):
    # Not through pandas, after which pyarrow cannot open such a file in the same process.
    bins = [{"left": 0, "right": 3}, {"left": 3, "right": 6}]
    age = pa.DictionaryArray.from_arrays([0, 1, None, 0], pa.array(bins))
    feather.write_feather(pa.table({"age": age, "label": [*"abab"]}), saved := io.BytesIO())
    files = dict.fromkeys(["train.feather", "test.feather"], saved.getvalue())
    data = built(tmp_path, files, features="*")
    assert data.info["feature_names"] == ["age=0 to 3", "age=3 to 6", "age is missing"]
    assert data.parts["train"].features.tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0]]
