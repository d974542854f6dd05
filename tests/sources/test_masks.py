"""Segmentation masks as people save them, in folders and in arrays."""

import io

import numpy as np
import pytest
from PIL import Image

import fedpipe
from fedpipe.errors import FedpipeError
from fedpipe.report.inspect import describe
from fedpipe.store.split import SplitFile
from tests.sources.building import built, config
from tests.sources.files import npz, picture, pixels, save_all, zipped

IMAGES = {"format": "images", "task": "segmentation"}
MASK = np.zeros((8, 12), np.uint8)
MASK[2:6, 4:10] = 1
IMAGE, RED, BLUE = picture(pixels(8, 12)), [200, 0, 0], [0, 0, 200]


def paletted(indices, *colours, format="PNG"):
    image, out = Image.fromarray(indices), io.BytesIO()
    image.putpalette(np.ravel(colours).tolist())
    image.save(out, format)
    return out.getvalue()


def coloured(indices, *colours):
    return picture(np.array(colours, np.uint8)[indices])


def folders(mask, second=None):
    return {
        **{"train/images/a.png": IMAGE, "train/masks/a.png": mask},
        **{"test/images/a.png": IMAGE, "test/masks/a.png": second or mask},
    }


SAVED = {
    "indices": (picture(MASK), "1"),
    "0 and 255": (picture(MASK * 255), "255"),
    "one bit": (picture(MASK > 0), "255"),
    "16 bits": (picture(MASK * np.uint16(1000)), "1000"),
    "palette": (paletted(MASK, BLUE, RED), "1"),
    "palette in a GIF": (paletted(MASK, BLUE, RED, format="GIF"), "1"),
    "palette that starts with white": (paletted(1 - MASK, [255] * 3, [0] * 3), "255"),
    "white in RGB": (coloured(MASK, [0] * 3, [255] * 3), "255"),
    "colour": (coloured(MASK, [0] * 3, RED), "#c80000"),
    "transparent": (coloured(MASK, [255, 255, 255, 0], [255] * 4), "255"),
}


@pytest.mark.parametrize("mask, name", SAVED.values(), ids=SAVED)
def test_a_mask_is_the_same_however_it_is_saved(tmp_path, mask, name):
    data = built(tmp_path, folders(mask), **IMAGES)
    assert data.classes == ["0", name] and (data.parts["train"].labels == MASK).all()


@pytest.mark.parametrize(
    "image, mask, keys",
    [
        ("images/{part}/{site}/S{n}.BMP", "Masks/{part}/{site}/s{n}.png", {}),
        ("{site}/{part}/{n}.png", "{site}/{part}/gt/{n}_mask.PNG", {"masks": "gt"}),
        (
            "{part}/{site}/{site}{n}.png",
            "../out of it/{part}/{site}{n}.png",
            {"masks": "out of it"},
        ),
    ],
)
def test_masks_are_found_by_their_images_names(tmp_path, monkeypatch, image, mask, keys):
    monkeypatch.chdir(tmp_path)
    files, rows = {}, [(p, s, n) for p in ("train", "test") for s in "ab" for n in (2, 10)]
    for level, (part, site, n) in enumerate(rows):
        own = np.roll(MASK, level)
        files[image.format(part=part, site=site, n=n)] = picture(own * 100 + (site == "b"))
        files[mask.format(part=part, site=site, n=n)] = picture(own)
    data = built(tmp_path, files, **IMAGES, folders="user", **keys)
    assert data.user_names == ["a", "b"]
    for part in data.parts.values():
        assert len(part) == 4 and (part.images[:, 0] // 100 == part.labels).all()
        assert (part.images.min((1, 2, 3)) == part.users).all()


def test_an_edited_mask_outside_the_source_rebuilds_the_dataset(tmp_path):
    save_all(tmp_path, {"in/all.zip": zipped({"a.png": IMAGE, "b.png": IMAGE})})
    for value in 7, 255:
        masks = {"a.png": picture(MASK * value), "b.png": picture(MASK * value)}
        save_all(tmp_path, {"masks.zip": zipped(masks)})
        keys = IMAGES | {"masks": str(tmp_path / "masks.zip")}
        [split] = fedpipe.build_splits(config(tmp_path, **keys))
        assert SplitFile(split).open_data().classes == ["0", str(value)]


@pytest.mark.parametrize(
    "resize, columns", [("crop", slice(3, 10, 2)), ("stretch", slice(1, 12, 3))]
)
def test_a_mask_is_resized_with_its_image_and_never_mixed(tmp_path, resize, columns):
    data = built(tmp_path, folders(picture(MASK * 255)), **IMAGES, size=4, resize=resize)
    assert data.classes == ["0", "255"] and (data.parts["test"].labels == MASK[1::2, columns]).all()


def test_label_map_names_classes_and_chooses_the_background(tmp_path):
    trimap = np.where(MASK, 1, 2).astype(np.uint8)
    trimap[0] = 3
    data = built(tmp_path, folders(picture(trimap)), **IMAGES, label_map={1: "pet", 2: 0, 3: 0})
    assert data.classes == ["0", "pet"] and (data.parts["train"].labels == MASK).all()
    assert "2 classes in masks" in (text := describe(data.path)) and "'pet' 1" in text


def bordered(*values):
    """Return MASK with the first value for its object, and the others in its last lines."""
    mask = MASK * np.int64(values[0])
    for line, value in enumerate(values[1:], 1):
        mask[-line] = value
    return mask


@pytest.mark.parametrize(
    "values, label_map, classes, stored",
    [
        ((1, 255), None, ["0", "1"], (1, 255)),
        ((15, 255, 1), None, ["0", "1", "15"], (2, 255, 1)),
        ((15, 255), {255: None}, ["0", "15"], (1, 255)),
        ((255, 128), {128: None}, ["0", "255"], (1, 255)),
        ((1, 255), {255: 255}, ["0", "1", "255"], (1, 2)),
        ((1, 255), {1: 255}, ["0", "255"], (1, 1)),
        ((128, 255), None, ["0", "128", "255"], (1, 2)),
        ((85, 170, 255), None, ["0", "85", "170", "255"], (1, 2, 3)),
    ],
)
def test_255_is_ignored_or_a_class(tmp_path, values, label_map, classes, stored):
    mask = picture(bordered(*values).astype(np.uint8))
    data = built(tmp_path, folders(mask), **IMAGES, label_map=label_map)
    assert data.classes == classes and (data.parts["train"].labels == bordered(*stored)).all()
    assert ("12 in train (12.5%)" in describe(data.path)) == (255 in stored)


def test_pascal_vocs_border_is_ignored_and_white_among_colours_is_not(tmp_path):
    colours = [[0] * 3, [128, 0, 0], *[BLUE] * 253, [224, 224, 192]]
    mask = bordered(1, 255).astype(np.uint8)
    for name, saved, label_map, last in (
        ("palette", paletted(mask, *colours), None, 255),
        ("rgb", coloured(mask, *colours), {"#E0E0C0": None}, 255),
        ("white", coloured(mask, [0] * 3, [255] * 3, *[BLUE] * 254), None, 2),
    ):
        data = built(tmp_path / name, folders(saved), **IMAGES, label_map=label_map)
        assert (data.parts["test"].labels == bordered(1, last)).all()


def test_a_mask_of_only_ignored_pixels_is_left_out_and_counted(tmp_path):
    files = folders(picture(bordered(1, 255).astype(np.uint8)))
    files |= {"test/images/b.png": IMAGE, "test/masks/b.png": picture(MASK | 255)}
    data = built(tmp_path, files, **IMAGES)
    assert len(data.parts["test"]) == 1 and data.info["dropped"] == {"no label": 1}


_BLURRED = np.asarray(Image.fromarray(MASK[::2, ::2] * 255).resize((12, 8), Image.BILINEAR))
_GOOD = folders(picture(MASK))


@pytest.mark.parametrize(
    "files, keys, message",
    [
        (folders(picture(MASK.T)), {}, r"a\.png is 12×8, and its image 8×12"),
        (_GOOD | {"train/masks/b.png": IMAGE}, {}, r"1 mask\(s\) have no image.*masks/b\.png"),
        (_GOOD | {"test/images/b.png": IMAGE}, {}, r"1 image\(s\) have no mask.*images/b\.png"),
        (_GOOD | {"test/images/A.bmp": IMAGE}, {}, "have one name"),
        (folders(picture(MASK, "JPEG")), {}, "is a JPEG"),
        (folders(picture(_BLURRED)), {}, "occur only in thin lines, as if they were blurred"),
        (folders(b"damaged"), {}, "cannot read the mask"),
        (folders(picture(MASK), picture(MASK * 255)), {}, "value 255 may mark pixels without"),
        (folders(picture(MASK * 15), picture(MASK * 255)), {}, 'label_map: {"255": null}'),
        (folders(coloured(MASK, [0] * 3, [224, 224, 192])), {}, "value #e0e0c0 may mark"),
        (folders(picture(MASK + 1)), {}, "the background must be 0"),
        (folders(picture(MASK * 0)), {}, "only the background"),
        (folders(paletted(MASK, BLUE, RED), paletted(1 - MASK, RED, BLUE)), {}, "the palette of"),
        (folders(paletted(MASK, BLUE, RED), coloured(MASK, BLUE, RED)), {}, "the palette of"),
        (_GOOD, {"label_map": {1: None}}, "only the background"),
        (_GOOD, {"label_map": {0: None}}, "the background must be 0"),
        (_GOOD, {"label_map": {2: 0}}, "`label_map` names an unknown value"),
        (_GOOD, {"masks": "labels"}, "no masks in a folder 'labels'"),
        (_GOOD, {"masks": "masks", "task": None}, "`masks` needs `task: segmentation`"),
        (_GOOD, {"folders": "user"}, "is in no user's folder"),
        (_GOOD, {"folders": "class"}, "`folders` can only be user"),
        (_GOOD, {"encoder": "own:encoder"}, "`encoder` gives one vector"),
        (_GOOD, {"format": "table", "image": "file"}, "needs the `format` images or arrays"),
        (_GOOD, {"task": None}, "set `task: segmentation`"),
    ],
)
def test_masks_that_would_be_misread_are_refused(tmp_path, files, keys, message):
    with pytest.raises(FedpipeError, match=message):
        built(tmp_path, files, **IMAGES | keys)


def arrays(folder, masks):
    x, y = pixels(2, 8, 12, 3), np.stack([masks] * 2)
    files = {"all.npz": npz(x_train=x, masks_train=y, x_test=x, masks_test=y)}
    return built(folder, files, format="arrays", task="segmentation")


@pytest.mark.parametrize("mask", [MASK > 0, MASK * 255, MASK[None] * 1.0, MASK[..., None]])
def test_masks_may_be_an_array(tmp_path, mask):
    assert (arrays(tmp_path, mask).parts["test"].labels == MASK).all()


@pytest.mark.parametrize(
    "mask, message",
    [
        (MASK.T, r"masks shaped \(12, 8\), and the images are \(8, 12\)"),
        (MASK / 2, "must hold a whole number"),
        (MASK.astype(int) - 1, "value -1 may mark pixels without a label"),
        (bordered(1, -100), "value -100 may mark"),
        (bordered(1, 255, 1000), "value 255 may mark"),
    ],
)
def test_other_arrays_are_refused(tmp_path, mask, message):
    with pytest.raises(FedpipeError, match=message):
        arrays(tmp_path, mask)
