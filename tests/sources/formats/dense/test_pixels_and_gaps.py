"""Pixels keep their detail and their orientation, and arrays have gaps as tables do."""

import json
import struct
import zlib

import numpy as np
import pytest
from scipy.io import savemat
from sklearn.impute import SimpleImputer

from fedpipe import FedpipeError
from tests.sources.building import built
from tests.sources.files import leaf, npz, picture, pixels, read, save_all
from tests.sources.hub_tables import parquet

LEVELS = pixels(4, 40, 40)
LEVELS[0] //= 4  # a dark image, which must stay darker than the others


def stored(folder, files, format="images", **keys):
    return np.array([row[3] for row in read(save_all(folder, files), format, **keys)[0]])


def deep_colour_png(values):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">2I5B", *values.shape[1::-1], 16, 2, 0, 0, 0)
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in values)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        map(chunk, [header, b"IDAT" + zlib.compress(lines), b"IEND"])
    )


@pytest.mark.parametrize("step, offset", [(1, 0), (16, 0), (4, 30_000), (257, 0)])
@pytest.mark.parametrize("kind", ["png", "tiff", "colour", "table", "npz"])
def test_sixteen_bits_are_scaled_by_the_range_of_all_images(tmp_path, step, offset, kind):
    deep = LEVELS.astype(np.uint16) * step + offset
    if kind == "npz":
        found = stored(tmp_path, {"a.npz": npz(x=deep, y=[0, 1] * 2)}, "arrays")
    elif kind == "table":
        content = parquet({"image": list(map(picture, deep)), "label": [0, 1] * 2})
        found = stored(tmp_path, {"t.parquet": content}, "table", image="image")
    else:
        files = [
            deep_colour_png(np.dstack([one] * 3)) if kind == "colour" else picture(one, kind)
            for one in deep
        ]
        found = stored(tmp_path, {f"a/{n}.png": file for n, file in enumerate(files)})
    assert np.array_equal(found[:, -1], LEVELS)


def test_a_hot_pixel_does_not_flatten_the_rest(tmp_path):
    deep = LEVELS.astype(np.uint16)
    deep[1, 0, 0] = 65535
    found = stored(tmp_path, {f"a/{n}.png": picture(one) for n, one in enumerate(deep)})
    assert np.abs(found[:, 0] - deep.clip(0, 255).astype(int)).max() <= 1


@pytest.mark.parametrize("kind", ["tiff", "npz", "leaf"])
def test_floats_in_a_narrow_range(tmp_path, kind):
    floats = LEVELS / np.float32(255 * 300)
    files = {
        "tiff": lambda: {f"a/{n}.tif": picture(one, "TIFF") for n, one in enumerate(floats)},
        "npz": lambda: {f"{n}.npz": npz(x=one[None], y=[0]) for n, one in enumerate(floats)},
        "leaf": lambda: {
            "a.json": json.dumps(leaf({n: ([x.tolist()], [0]) for n, x in enumerate(floats)}))
        },
    }[kind]()
    found = stored(tmp_path, files, {"tiff": "images", "npz": "arrays"}.get(kind, kind))
    assert np.array_equal(found[:, 0], LEVELS)


def test_dark_floats_of_8_bits_stay_as_they_are(tmp_path):
    found = stored(tmp_path, {"a.npz": npz(x=LEVELS // 8 / 255, y=[0] * 4)}, "arrays")
    assert np.array_equal(found[:, 0], LEVELS // 8)


@pytest.mark.parametrize(
    "sizes, expected",
    [
        ([(224, 224)] * 3 + [(225, 224)], (224, 224)),
        ([(28, 20)] * 2 + [(600, 600)], (28, 20)),
        ([(220, 230), (224, 226), (228, 222)], (224, 224)),
        ([(512, 384)] * 2, (256, 192)),
        ([(500, 375), (333, 500), (640, 480)], (64, 64)),
    ],
)
@pytest.mark.parametrize("in_table", [False, True])
def test_images_keep_their_usual_size(tmp_path, sizes, expected, in_table):
    files = {f"a/{n}.png": picture(np.zeros(size, np.uint8)) for n, size in enumerate(sizes)}
    keys = {"format": "table", "image": "image"} if in_table else {}
    if in_table:
        files = {"t.parquet": parquet({"image": [*files.values()], "label": [0] * len(files)})}
    assert stored(tmp_path, files, **keys).shape[2:] == expected


@pytest.mark.parametrize("shape", [[5, 7], [5, 7, 3], [3, 5, 7]])
@pytest.mark.parametrize("as_columns", [False, True])
def test_images_that_matlab_flattened_are_upright(tmp_path, shape, as_columns):
    images = pixels(4, 5, 7, 3 if len(shape) == 3 else 1)
    flat = np.stack([image.ravel(order="F") for image in images])
    savemat(tmp_path / "t.mat", {"X": flat.T if as_columns else flat, "y": [0, 1, 0, 1]})
    assert np.array_equal(stored(tmp_path, {}, "arrays", shape=shape), images.transpose(0, 3, 1, 2))


def test_flattened_by_overrules_the_file_type(tmp_path):
    savemat(tmp_path / "t.mat", {"X": LEVELS.reshape(4, -1), "y": [0, 1, 0, 1]})
    found = stored(tmp_path, {}, "arrays", shape=[40, 40], flattened_by="row")
    assert np.array_equal(found[:, 0], LEVELS)


@pytest.mark.parametrize("format", ["arrays", "leaf", "libsvm"])
def test_gaps_are_filled_as_missing_says(tmp_path, format):
    rng, files, x = np.random.default_rng(0), {}, {}
    for part in ("train", "test"):
        x[part], y = rng.normal(size=(50, 4)).astype(np.float32), np.arange(50) % 2
        x[part][:, 1:][rng.random((50, 3)) < 0.2] = np.nan
        rows = x[part].tolist()
        pairs = (" ".join(f"{k}:{value}" for k, value in enumerate(row, 1)) for row in rows)
        files |= {
            "arrays": {f"{part}.npz": npz(x=x[part], y=y)},
            "leaf": {
                f"{part}.json": json.dumps(leaf({"u": (rows, y.tolist())})).replace("NaN", "null")
            },
            "libsvm": {part: "\n".join(map("{} {}".format, y, pairs))},
        }[format]
    data, imputer = built(tmp_path, files, format=format), SimpleImputer(add_indicator=True)
    expected = imputer.fit(x["train"]).transform(x["test"])[:, [0, 1, 4, 2, 5, 3, 6]]
    np.testing.assert_allclose(data.parts["test"].features, expected, atol=1e-6)
    with pytest.raises(FedpipeError, match=r"row \d+: feature \d holds no value"):
        built(tmp_path, files, format=format, missing="error")
    whole = built(tmp_path, files, format=format, bad_rows="drop").parts["test"].features
    assert np.array_equal(whole, x["test"][~np.isnan(x["test"]).any(1)])


@pytest.mark.parametrize(
    "y, keys, message",
    [
        (np.arange(40) * 5000 + 90_000, {}, "task: regression"),
        (np.arange(40) / 4, {}, "task: regression"),
        ([[1, np.nan], [0, 1]] * 20, {"task": "multilabel"}, "blank beside others"),
        ([[1, -1], [0, 1]] * 20, {"task": "multilabel"}, "label_map: {-1: 0}"),
    ],
)
def test_an_arrays_labels_are_checked_like_a_tables(tmp_path, y, keys, message):
    with pytest.raises(FedpipeError, match=message):
        built(tmp_path, {"a.npz": npz(x=pixels(40, 3), y=y)}, format="arrays", **keys)


@pytest.mark.parametrize("format, suffix", [("images", "png"), ("class_folders", "txt")])
def test_folders_name_classes_as_written_but_parts_are_none(tmp_path, format, suffix):
    def files(*folders):
        names = [f"{folder}/{n}.{suffix}" for folder in folders for n in range(3)]
        return {
            name: picture(pixels(4, 4, seed=n)) if suffix == "png" else f"text {n}"
            for n, name in enumerate(names)
        }

    names = ["1.1", "1.10", "car", "train"]
    assert built(tmp_path / "a", files(*names), format=format).classes == names
    with pytest.raises(FedpipeError, match="test, train, which name no classes"):
        built(tmp_path / "b", files("train", "test"), format=format)
    with pytest.raises(FedpipeError, match='"unsup": null'):
        built(tmp_path / "c", files("pos", "neg", "unsup"), format=format)
