"""MATLAB files, Tiny-ImageNet's folders, and arrays of sites and of targets."""

import struct
import zlib

import h5py
import numpy as np
import pytest
from scipy.io import savemat
from scipy.sparse import csc_array

from tests.sources.files import npz, picture, pixels, read, refused, save_all, zipped


def save_hdf5(path, variables):
    """Write the layout of MATLAB's save -v7.3."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            kind = {"float64": "double"}.get(values.dtype.name, values.dtype.name)
            if values.dtype.kind == "U":
                values, kind = values.view("u4").reshape(len(values), -1).astype("u2"), "char"
            stored = file.create_dataset(name, data=values.T, compression="gzip")
            stored.attrs["MATLAB_class"] = np.bytes_(kind)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


SAVERS = [savemat, lambda path, variables: savemat(path, variables, do_compression=True), save_hdf5]


@pytest.mark.parametrize("save", SAVERS)
@pytest.mark.parametrize("count", [3, 5, 8])
def test_matlabs_images_are_counted_by_the_last_axis(tmp_path, save, count):
    images, labels = pixels(count, 3, 8, 6), np.arange(1.0, count + 1)[:, None]
    save(tmp_path / "t.mat", {"X": images.transpose(2, 3, 1, 0), "y": labels})
    expected = [("all", str(i + 1), None, image.tolist()) for i, image in enumerate(images)]
    assert read(tmp_path, "arrays") == (expected, {})


@pytest.mark.parametrize("save", SAVERS)
@pytest.mark.parametrize("by_column", [False, True])
def test_matlabs_features_in_either_orientation(tmp_path, save, by_column):
    x, users = np.arange(6.0).reshape(3, 2), np.array([[7.0, 7, 9]])
    variables = {"X": x.T if by_column else x, "y": np.array(["cat", "ox ", "cat"]), "users": users}
    save(tmp_path / "t.mat", variables)
    rows = [row[1:] for row in read(tmp_path, "arrays")[0]]
    assert rows == [("cat", "7", [0, 1]), ("ox", "7", [2, 3]), ("cat", "9", [4, 5])]


def test_a_matlab_file_beside_numpy_files_is_read_unless_it_is_a_copy(tmp_path):
    for name in "ab":
        savemat(tmp_path / f"{name}.mat", {"x": np.ones((2, 3)), "y": [1, 2]})
    save_all(tmp_path, {"b.npz": npz(x=np.zeros((1, 3)), y=[5])})
    assert [row[1] for row in read(tmp_path, "arrays")[0]] == ["1", "2", "5"]


def test_matlab_files_that_are_refused(tmp_path):
    path = tmp_path / "t.mat"
    savemat(path, {"x": np.ones((2, 3)), "y": np.array(["a", "b"], object)})
    refused(path, "arrays", r"y in .* class cell.*char\(\)")
    whole = path.read_bytes()
    path.write_bytes(whole[:150])
    refused(path, "arrays", "cannot be read as a MATLAB file")
    savemat(path, {"y": [1, 2], "x": np.ones((2, 3))})
    whole = path.read_bytes()
    start = whole.index(struct.pack("<2I", 14, 96), 136)
    claim = whole[start:].replace(struct.pack("<2I", 9, 48), struct.pack("<2I", 9, 3 << 30))
    packed = zlib.compress(claim)
    path.write_bytes(whole[:start] + struct.pack("<2I", 15, len(packed)) + packed)
    refused(path, "arrays", "inflates from")
    savemat(path, {"x": csc_array(np.eye(2, dtype=bool)), "y": [1, 2]})
    refused(path, "arrays", "x in .* class sparse")
    savemat(path, {"x": np.ones((2, 3)), "y": [1, 2]})
    path.write_bytes(
        path.read_bytes().replace(struct.pack("<2I", 9, 48), struct.pack("<2I", 0, 48))
    )
    refused(path, "arrays", "x is damaged")
    save_hdf5(path, {"y": np.ones((1, 2))})
    with h5py.File(path, "r+") as file:
        file.create_dataset("x", (10**6, 10**5), "f8", chunks=True).attrs["MATLAB_class"] = "double"
    refused(path, "arrays", "inflates from")


@pytest.mark.parametrize(
    ("source", "names"), [("file", ["ann.npz", "bo.npz"]), ("folder", ["ann/d.npz", "bo/d.npz"])]
)
def test_arrays_that_are_already_divided(tmp_path, source, names):
    save_all(tmp_path, dict.fromkeys(names, npz(x=np.ones((2, 1)), y=[0, 1])))
    rows, _ = read(tmp_path, "arrays", user_from=source)
    assert [row[2] for row in rows] == ["ann", "ann", "bo", "bo"]


def test_targets_stay_numbers(tmp_path):
    save_all(tmp_path, {"t.npz": npz(x=np.ones((2, 1)), y=[0.25, np.nan])})
    rows, _ = read(tmp_path, "arrays", task="regression")
    np.testing.assert_array_equal([row[1] for row in rows], [[0.25], [np.nan]])


@pytest.mark.parametrize("packed", [False, True])
def test_tiny_imagenet(tmp_path, packed):
    names = ["train/n1/images/a", "train/n2/images/b", "val/images/v0", "val/images/v1"]
    images = pixels(5, 1, 4, 4)
    files = {
        f"tiny/{name}.png": picture(image[0])
        for name, image in zip([*names, "test/images/t"], images, strict=True)
    }
    files["tiny/val/val_annotations.txt"] = b"v1.png\tn1\t0\t0\t3\t3\r\nv0.png\tn2\t0\t0\t3\t3\r\n"
    save_all(tmp_path, {"tiny.zip": zipped(files)} if packed else files)
    rows, dropped = read(tmp_path, "images")
    places = [("train", "n1"), ("train", "n2"), ("test", "n2"), ("test", "n1")]
    assert rows == [(*place, None, images[i].tolist()) for i, place in enumerate(places)]
    assert dropped["no label"] == 1
    if not packed:
        for folder, labels in ("train", ["n1", "n2"]), ("val", ["n2", "n1"]):
            assert [row[1] for row in read(tmp_path / "tiny" / folder, "images")[0]] == labels
