import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedpipe import FedpipeError
from tests.samples import sample
from tests.sources.files import leaf, picture, pixels, read, save_all, seeded
from tests.text.chain import build


def rows(folder, users, **keys):
    return read(save_all(folder, {"a.json": json.dumps(leaf(users))}), "leaf", **keys)


def test_femnist_against_the_json_module(tmp_path):
    data = build(tmp_path, sample("femnist-leaf"), "leaf")
    assert len(data.user_names) == 5
    for name in ("train", "test"):
        (file,) = sample(f"femnist-leaf/{name}").iterdir()
        users, part = json.loads(file.read_bytes())["user_data"], data.parts[name]
        x, y = (np.concatenate([user[key] for user in users.values()]) for key in "xy")
        assert np.allclose(part.images / 255, x.reshape(-1, 1, 28, 28), rtol=0, atol=1e-6)
        assert [int(data.classes[label]) for label in part.labels] == y.tolist()
        assert [data.user_names[u] for u in part.users] == [u for u in users for _ in users[u]["y"]]


def test_of_leaf_s_whole_folder_only_the_last_step_is_read(tmp_path):
    def file(user, value):
        return json.dumps(leaf({user: ([[value]], [0])}), indent=2)

    steps = {
        "data/all_data/all_data_0.json": file("a", 9),
        "data/sampled_data/a.json": file("a", 1),
    }
    assert read(save_all(tmp_path, steps), "leaf")[0] == [("all", "0", "a", [1])]
    parts = {
        "data/train/all_data_0_train_9.json": "\ufeff" + file("a", 2),
        "data/train/all_data_1_train_9.JSON": file("b", 3).replace("\n", "\r\n"),
        "data/test/all_data_0_test_9.json": file("a", 4),
    }
    expected = [("train", "0", "a", [2]), ("train", "0", "b", [3]), ("test", "0", "a", [4])]
    assert read(save_all(tmp_path, parts), "leaf")[0] == expected


def test_rows_with_missing_values_are_counted(tmp_path):
    users = {"none": ([], []), "a": ([[1, 2], [3, None], [5, 6]], [[1], 1, None])}
    dropped = {"no label": 1, "not a number": 1}
    assert rows(tmp_path, users, bad_rows="drop") == ([("all", "1", "a", [1, 2])], dropped)


@pytest.mark.parametrize(
    ("x", "keys", "texts"),
    [
        ("to be", {"text": True}, ["to be"]),
        ("to be", {"text": "characters"}, ["t o ▁ b e"]),
        (["1", "date", "query", "ann", "hello", "training"], {"text": True}, ["hello"]),
        (["one", 5, "two"], {"text_fields": [2, 0]}, ["two", "one"]),
    ],
)
def test_text_rows(tmp_path, x, keys, texts):
    assert rows(tmp_path, {"ann": ([x], ["e"])}, **keys) == ([("all", "e", "ann", *texts)], {})


def test_the_space_is_a_class_of_next_character_data(tmp_path):
    save_all(tmp_path, {"a.json": json.dumps(leaf({"ann": (["to", "o ", " b"], [" ", "b", "e"])}))})
    assert build(tmp_path, tmp_path / "a.json", "leaf", text="characters").classes == [
        " ",
        "b",
        "e",
    ]


def test_rows_that_name_image_files(tmp_path):
    image = pixels(5, 4, 3)
    save_all(tmp_path, {"raw/faces/1.png": picture(image)})
    expected = [("all", "1", "7", image.transpose(2, 0, 1).tolist())]
    assert rows(tmp_path, {"7": (["1.png"], [1])}) == (expected, {})
    with pytest.raises(FedpipeError, match=r"exactly one image '2\.png'"):
        rows(tmp_path, {"7": (["2.png"], [1])})


@pytest.mark.parametrize(
    ("users", "message"),
    [
        ({"a": (["hello"], [1])}, "user 'a'.*`text: true`"),
        ({"a": ([[1], [2]], [1])}, "user 'a'.*of one length"),
        ({"a": ([[1], [2, 3]], [1, 1])}, "user 'a'.*numbers of one length"),
        ({"a": ([[1]], [1]), "b": ([[1, 2]], [1])}, "user 'b'.*All rows need the same"),
        ({"a": ([[1]], [[0, 1]])}, "is not a class.*`task`"),
        ({"a": ([[float("nan")]], [1])}, "no NaN"),
        ({}, "no users"),
    ],
)
def test_errors_name_the_cause(tmp_path, users, message):
    with pytest.raises(FedpipeError, match=message):
        rows(tmp_path, users)


TEXT = st.text('a.é"\\[]{}\n', min_size=1, max_size=6)


@seeded
@given(st.dictionaries(TEXT, st.lists(TEXT, min_size=1, max_size=3), min_size=1, max_size=3))
def test_any_users_and_texts_round_trip(tmp_path_factory, users):
    found, _ = rows(
        tmp_path_factory.mktemp("leaf"), {u: (x, x) for u, x in users.items()}, text=True
    )
    assert found == [("all", text, user, text) for user in users for text in users[user]]


def test_classes_name_the_labels_and_keep_their_order(tmp_path):
    def document(classes, y):
        return json.dumps({"classes": classes} | leaf({"ann": ([[0], [1]], y)}))

    files = {"train.json": document(["z", "0", "a"], [2, 0]), "test.json": document([], ["0", 1])}
    data = build(tmp_path, folder := save_all(tmp_path / "leaf", files), "leaf")
    assert data.classes == ["z", "0", "a"]
    assert [data.parts[name].labels.tolist() for name in ("train", "test")] == [[2, 0], [1, 1]]
    for test, message in [
        (document(["a", "0", "z"], [0, 1]), "differs from that of another file"),
        (document([], [0, 3]), "user 'ann': the label 3 is not an index"),
    ]:
        with pytest.raises(FedpipeError, match=f"test.json.*{message}"):
            read(save_all(folder, {"test.json": test}), "leaf")
