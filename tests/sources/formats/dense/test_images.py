from itertools import product

import numpy as np
import pytest
from PIL import Image

from fedpipe import FedpipeError
from tests.sources.files import picture, pixels, read, save_all, tarred, zipped
from tests.text.chain import build

NAMES = "cat/1.png", "cat/2.PNG", "dog/1.png", "dog/2.png"
FILES = {name: picture(pixels(6, 4, 3, seed=seed)) for seed, name in enumerate(NAMES)}
SYSTEM_FILES = {
    ".DS_Store": b"x",
    "cat/Thumbs.db": b"x",
    "cat/._1.png": b"x",
    "__MACOSX/cat/1.png": b"x",
}


def under(*folders):
    return {f"{folder}/{name}": content for folder in folders for name, content in FILES.items()}


def stored_image(tmp_path, content, name="1.png", **keys):
    """The image as stored, H×W×C."""
    rows, _ = read(save_all(tmp_path, {f"cat/{name}": content}), "images", **keys)
    return np.array(rows[0][3]).transpose(1, 2, 0)


def test_a_folder_for_each_class_equals_torchvision(tmp_path):
    from torchvision.datasets import ImageFolder

    source = save_all(
        tmp_path / "pets",
        under("train", "test") | {"train/dog/3.jpg": picture(pixels(6, 4, 3), "JPEG")},
    )
    data = build(tmp_path, source, "images")
    for part in ("test", "train"):
        theirs = ImageFolder(source / part, transform=np.asarray)
        images = np.stack([image for image, _ in theirs]).transpose(0, 3, 1, 2)
        assert np.array_equal(data.parts[part].images, images)
        assert (data.parts[part].labels.tolist(), data.classes) == (theirs.targets, theirs.classes)
    assert data.pixels.mean == pytest.approx(images.mean(axis=(0, 2, 3)) / 255)


@pytest.mark.parametrize(
    "files",
    [
        FILES | SYSTEM_FILES | {"README.md": b"hello", "old.zip": zipped(FILES)},
        {"pets.zip": zipped(under("pets/images") | SYSTEM_FILES)},
        {"pets.zip": zipped({name.replace("/", "\\"): image for name, image in FILES.items()})},
        {"pets.tar.gz": tarred(dict(reversed(under(".").items())))},
    ],
)
def test_archives_and_system_files_change_nothing(tmp_path, files):
    clean = read(save_all(tmp_path / "clean", FILES), "images")
    assert [row[:3] for row in clean[0]] == [("all", name[:3], None) for name in NAMES]
    assert read(save_all(tmp_path / "other", files), "images") == clean


@pytest.mark.parametrize(
    ("files", "keys", "expected"),
    [
        (under("ann", "007"), {}, {("all", y, u) for y in ("cat", "dog") for u in ("ann", "007")}),
        (
            under("a", "b"),
            {"folders": "class/user"},
            {("all", y, u) for y in "ab" for u in ("cat", "dog")},
        ),
        (
            under("ann/train", "ann/test", "bob/train", "bob/test"),
            {},
            set(product(("train", "test"), ("cat", "dog"), ("ann", "bob"))),
        ),
        (
            dict.fromkeys(
                map("/".join, product("ab", ("train", "test"), ["1.png"])), FILES[NAMES[0]]
            ),
            {},
            set(product(("train", "test"), "ab", [None])),
        ),
        (under("train", "eval"), {}, set(product(("train", "test"), ("cat", "dog"), [None]))),
        (under("a", "b"), {"folders": "class"}, {("all", y, None) for y in "ab"}),
        (
            under("Training", "valid", "Test"),
            {},
            {(p, y, None) for p in ("train", "val", "test") for y in ("cat", "dog")},
        ),
        (
            {f"{y}/1.png": FILES[NAMES[0]] for y in ("train", "test")},
            {},
            {("all", y, None) for y in ("train", "test")},
        ),
        ({f"{y}/1.png": FILES[NAMES[0]] for y in ("e\u0301", "\xe9")}, {}, {("all", "é", None)}),
    ],
)
def test_what_folders_stand_for(tmp_path, files, keys, expected):
    rows, dropped = read(save_all(tmp_path, files), "images", **keys)
    assert ({row[:3] for row in rows}, len(rows), dropped) == (expected, len(files), {})


def test_what_is_left_out_is_counted_and_named(tmp_path, caplog):
    unusable = {
        "train/cat/cut.png": FILES[NAMES[0]][:60],
        "train/cat/empty.jpg": b"",
        "train/cat/notes.txt": b"hello",
        "train/loose.png": FILES[NAMES[0]],
        "test/unlabelled.png": FILES[NAMES[0]],
    }
    rows, dropped = read(save_all(tmp_path, under("train") | unusable), "images")
    assert len(rows) == 4
    assert dropped == {"unreadable image": 2, "not an image file": 1, "not in a class folder": 2}
    assert "cat/cut.png was left out" in caplog.text


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["1.png"], "in no class folder"),
        (["a/b/1.png", "c/d/1.png"], "Set `folders`"),
        (["a/notes.txt"], "holds no images"),
        (["val/a/1.png", "test/a/1.png"], "no name shows a train file"),
    ],
)
def test_unclear_folders_are_refused(tmp_path, names, message):
    with pytest.raises(FedpipeError, match=message):
        read(save_all(tmp_path, dict.fromkeys(names, FILES[NAMES[0]])), "images")


@pytest.mark.parametrize(
    ("keys", "shape"),
    [({}, (3, 64, 64)), ({"size": 8}, (3, 8, 8)), ({"size": "8x6", "channels": 1}, (1, 8, 6))],
)
def test_mixed_sizes_and_modes_get_one_shape(tmp_path, keys, shape):
    files = {
        "a/1.jpg": picture(pixels(600, 400), "JPEG"),
        "b/1.webp": picture(pixels(9, 9, 3), "WEBP"),
    }
    rows, _ = read(save_all(tmp_path, files), "images", **keys)
    assert [np.shape(row[3]) for row in rows] == [shape] * 2


def test_crop_loses_the_edges_and_stretch_keeps_them(tmp_path):
    wide = picture(np.tile(np.repeat(np.uint8([0, 200, 0]), [8, 16, 8]), (8, 1)))
    assert (stored_image(tmp_path, wide, size=8) == 200).all()
    assert stored_image(tmp_path, wide, size=8, resize="stretch")[0, [0, 4, 7], 0].tolist() == [
        0,
        200,
        0,
    ]


def test_a_rotated_photo_is_set_upright(tmp_path):
    exif, image = Image.Exif(), pixels(6, 4, 3)
    exif[0x0112] = 6  # to be turned clockwise
    assert np.array_equal(stored_image(tmp_path, picture(image, exif=exif)), np.rot90(image, -1))


def test_sixteen_bits_are_scaled_and_transparency_is_white(tmp_path):
    deep = picture(np.uint16([[0, 257 * 100, 65535]]))
    assert stored_image(tmp_path, deep).tolist() == [[[0], [100], [255]]]
    clear = picture(np.uint8([[[9, 9, 9, 0], [1, 2, 3, 255]]]))
    assert stored_image(tmp_path, clear).tolist() == [[[255, 255, 255], [1, 2, 3]]]


def test_train_beside_a_folder_of_another_name_is_not_taken_for_a_user(tmp_path):
    names = [f"{outer}/{label}/1.png" for outer in ("train", "holdout") for label in ("cat", "dog")]
    save_all(tmp_path, dict.fromkeys(names, picture(pixels(2, 2))))
    with pytest.raises(FedpipeError, match=r"'train' names a part.*`source: \{train"):
        read(tmp_path, "images")
