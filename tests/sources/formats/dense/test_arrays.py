import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from fedpipe import FedpipeError
from tests.sources.files import npz, pixels, read, save_all, seeded, zipped
from tests.text.chain import build

X, Y = pixels(4, 3, 5, 6), np.array([2, 0, 1, 2])
CLEAN = [("all", str(y), None, x) for x, y in zip(X.tolist(), Y, strict=True)]


def rows(folder, keys=(), **stored):
    return read(save_all(folder, {"a.npz": npz(**stored)}), "arrays", **dict(keys))


@pytest.mark.parametrize(
    ("stored", "keys"),
    [
        ({"X": X, "y": Y}, {}),
        ({"arr_0": X, "arr_1": Y, "save": np.savez_compressed}, {}),
        ({"images": X.transpose(0, 2, 3, 1), "labels": Y[:, None]}, {}),
        ({"x": X / 255, "y": np.eye(3)[Y]}, {}),
        ({"x": (X / 255).astype(np.float16), "y": Y.astype(float)}, {}),
        ({"x": X.astype(">f4"), "y": Y.astype("S")}, {}),
        ({"x": np.asfortranarray(X.astype(int)), "y": Y.astype(str)}, {}),
        (
            {"pix": X.reshape(4, -1), "kind": Y},
            {"inputs": "pix", "label": "kind", "shape": [3, 5, 6]},
        ),
    ],
)
def test_images_as_people_save_them(tmp_path, stored, keys):
    assert rows(tmp_path, keys, **stored) == (CLEAN, {})


def test_parts_come_from_keys_or_from_file_names(tmp_path):
    train, test = {"x": X[:3], "y": Y[:3]}, {"x": X[3:], "y": Y[3:]}
    both = {"train.npz": npz(**train), "test.npz": npz(**test)}
    save_all(tmp_path, {f"files/{name}": content for name, content in both.items()})
    save_all(tmp_path, {"files.zip": zipped(both)})
    np.savez(tmp_path / "keras.npz", x_test=X[3:], y_test=Y[3:], x_train=X[:3], y_train=Y[:3])
    np.savez(
        tmp_path / "med.npz",
        train_images=X[:3],
        train_labels=Y[:3],
        test_images=X[3:],
        test_labels=Y[3:],
    )
    (tmp_path / "npy").mkdir()
    for name, array in np.load(tmp_path / "keras.npz").items():
        np.save(tmp_path / "npy" / name, array)
    expected = [(part, *row[1:]) for part, row in zip(["train"] * 3 + ["test"], CLEAN, strict=True)]
    for source in tmp_path.iterdir():
        assert read(source, "arrays") == (expected, {}), source


def test_features_and_users_reach_the_artifact_and_missing_values_are_counted(tmp_path):
    x, y = np.arange(28.0).reshape(14, 2), np.tile([10.0, 9.0], 7)
    x[0, 1], x[1, 0], y[2] = np.nan, 1e300, np.nan
    save_all(tmp_path, {"a.npz": npz(x=x, y=y, client_id=["ann", "bob", "ann", ""] + ["7"] * 10)})
    data = build(tmp_path, tmp_path / "a.npz", "arrays", test_ratio=0.2, bad_rows="drop")
    assert (data.classes, data.user_names, len(data.parts["test"])) == (["9", "10"], ["7"], 2)
    assert (
        sorted(row for part in data.parts.values() for row in part.features.tolist())
        == x[4:].tolist()
    )
    assert data.info["dropped"] == {
        "not a number": 2,
        "no label": 1,
        "no user": 1,
    }


def test_arrays_that_were_not_read_are_named(tmp_path, caplog):
    assert rows(tmp_path, arr_0=X, arr_1=Y, arr_2=X, arr_3=Y)[0] == CLEAN
    assert "not read: arr_2, arr_3" in caplog.text


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ({"pix": X, "y": Y}, "keys are pix, y: name the right one as `inputs`"),
        ({"x": X, "y": Y[:3]}, "has 4 rows, but y has 3"),
        ({"x": X, "y": Y.astype(object)}, "Python objects.*astype"),
        ({"x": X, "y": np.full(4, 0x110000, np.uint32).view("U1")}, "damaged text"),
        ({"x": X, "y": np.ones((4, 3))}, "exactly one class"),
        ({"x": X / 128 - 1, "y": Y}, "before any normalisation"),
        ({"x": pixels(4, 3, 5, 3), "y": Y}, "`channel_axis`"),
        ({"x": Y.astype(str), "y": Y}, "holds text"),
        ({"x": X, "y": Y, "x_train": X, "y_train": Y}, "may repeat its rows"),
    ],
)
def test_errors_name_the_cause(tmp_path, stored, message):
    with pytest.raises(FedpipeError, match=message):
        rows(tmp_path, **stored)


@seeded
@given(
    x=arrays(st.sampled_from(["?", "u1", ">i2", "<i4"]), array_shapes(max_dims=4)),
    order=st.sampled_from("CF"),
    block_bytes=st.integers(1, 200),
)
def test_any_array_round_trips_at_any_block_size(tmp_path_factory, x, order, block_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fedpipe.sources.formats.blocks._BLOCK_BYTES", block_bytes)
        stored = {"x": np.asarray(x, order=order), "y": np.arange(len(x))}
        found, _ = rows(tmp_path_factory.mktemp("npz"), {"shape": x[0].size}, **stored)
    flat = x.reshape(len(x), -1).astype(np.float32).tolist()
    assert found == [("all", str(y), None, row) for y, row in enumerate(flat)]
