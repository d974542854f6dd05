from collections import Counter

import numpy as np
import pytest

from fedpipe import FedpipeError
from fedpipe.sources.assemble import assemble, measure_pixels
from fedpipe.sources.raw import WHOLE, RawDataset, Rows


def rows(part, labels, users=None, start=0, width=1):
    numbers = np.arange(start, start + len(labels), dtype=np.float32)
    return Rows(part, labels, users, features=np.repeat(numbers[:, None], width, 1))


@pytest.fixture
def run(tmp_path):
    def run(blocks, test_ratio=0.1, holdout_seed=0, named_parts=(), **raw):
        holdout = {"test_ratio": test_ratio, "holdout_seed": holdout_seed}
        return assemble(RawDataset(blocks, **raw), tmp_path, named_parts=named_parts, **holdout)

    return run


def numbers(part):
    return part.features[:, 0].astype(int).tolist()


@pytest.mark.parametrize(
    ("labels", "classes", "ids"),
    [
        (["10", "9", "-1", "1.0", "1", "+1e0"], ["-1", "1", "9", "10"], [3, 2, 0, 1, 1, 1]),
        (["0.50", ".5", "-0.0", "100"], ["0", "0.5", "100"], [1, 1, 0, 2]),
        (["10", "9", "b", "B", "nan"], ["10", "9", "B", "b", "nan"], [0, 1, 3, 2, 4]),
        (["010", "002"], ["002", "010"], [1, 0]),
        (["9007199254740993", "9007199254740992"], None, [1, 0]),
    ],
)
def test_class_order(run, labels, classes, ids):
    data = run([rows("train", labels), rows("test", labels[:1])])
    assert data.classes == (classes or sorted(labels))
    assert data.parts["train"].labels.tolist() == ids


def test_a_reader_s_classes_keep_their_order(run):
    data = run([rows("train", ["a", "z"]), rows("test", np.uint8([2]))], classes=["z", "a", "m"])
    assert [part.labels.tolist() for part in data.parts.values()] == [[1, 0], [2]]


def test_users_are_strings_with_one_id_whichever_part_comes_first(run):
    blocks = [rows("train", list("aaa"), ["7", "007", "10"]), rows("test", ["a", "a"], ["10", "8"])]
    for data in run(blocks), run(blocks[::-1]):
        assert data.user_names == ["007", "7", "8", "10"]
        assert [part.users.tolist() for part in data.parts.values()] == [[1, 0, 3], [3, 2]]


def test_hold_out(run):
    labels = ["a"] * 50 + ["b"] * 50
    data = run([rows(WHOLE, labels)], test_ratio=0.05)
    train, test = numbers(data.parts["train"]), numbers(data.parts["test"])
    assert test == [8, 21, 44, 81, 88]  # pinned: an upgrade of numpy must not move it
    assert train == [row for row in range(100) if row not in test]
    assert data.parts["test"].labels.tolist() == [row // 50 for row in test]
    in_blocks = [rows("train", labels[at : at + 7], start=at) for at in range(0, 100, 7)]
    assert numbers(run(in_blocks, test_ratio=0.05).parts["test"]) == test
    assert numbers(run(in_blocks, test_ratio=0.05, holdout_seed=1).parts["test"]) != test
    for ratio in 0.001, 0.999:
        assert [len(part) for part in run([rows(WHOLE, ["a", "b"])], ratio).parts.values()] == [
            1,
            1,
        ]


def test_a_readers_own_rule_drops_rows_with_their_users_and_classes(run):
    data = run(
        [rows(WHOLE, list("abcb"), list("zyxy"))],
        assign_parts=lambda users: np.array([-1, 0, 0, 2]),
        dropped=Counter({"too few": 1, "none": 0}),
    )
    assert (data.user_names, data.classes, data.dropped) == (["x", "y"], ["b", "c"], {"too few": 1})
    assert {name: numbers(part) for name, part in data.parts.items()} == {
        "train": [1, 2],
        "test": [3],
    }
    assert data.parts["train"].users.tolist() == [1, 0]


def test_pixels_are_measured_on_the_train_part(run):
    images = np.random.RandomState(0).randint(256, size=(30, 3, 5, 4)).astype(np.uint8)
    blocks = [
        Rows("train", ["a"] * 20, images=images[:20]),
        Rows("test", ["a"] * 10, images=images[20:]),
    ]
    pixels = run(blocks).pixels
    assert pixels.mean == pytest.approx((images[:20] / 255).mean((0, 2, 3)), rel=1e-12)
    assert pixels.std == pytest.approx((images[:20] / 255).std((0, 2, 3)), rel=1e-12)
    assert measure_pixels(images[19::-1]) == pixels
    assert measure_pixels(np.full((2, 1, 3, 3), 255, np.uint8)).std == [1.0]


@pytest.mark.parametrize(
    ("blocks", "how", "message"),
    [
        ([], {"dropped": Counter({"no label": 3})}, "no usable rows.*no label: 3"),
        ([rows("test", ["a"])], {}, "train part has no"),
        ([rows("train", ["a", "b"])], {"named_parts": ["train", "test"]}, "test part has no"),
        ([rows(WHOLE, ["a"])], {}, "one row"),
        ([rows("train", ["a"]), rows("test", ["a"], width=2)], {}, "1 features.*test.*2 features"),
        ([rows("train", ["a"], ["u"]), rows("test", ["a"])], {}, "and a user"),
        ([rows("train", ["c"])], {"classes": ["a"]}, "unknown label 'c'"),
        ([rows("train", np.array([1]))], {"classes": ["a"]}, "label 1.*0 to 0"),
    ],
)
def test_errors_name_the_cause(run, blocks, how, message):
    with pytest.raises(FedpipeError, match=message):
        run(blocks, **how)
