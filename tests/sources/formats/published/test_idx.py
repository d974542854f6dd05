"""The `idx` format, against torchvision's readers."""

import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from fedpipe import FedpipeError
from fedpipe.sources.catalog import DATASETS
from tests.samples import fashion_mnist, sample
from tests.sources.files import idx, pixels, read, save_all, seeded, tarred, zipped
from tests.text.chain import build

MNIST = {
    "train-images-idx3-ubyte": idx(pixels(5, 3, 4)),
    "train-labels-idx1-ubyte": idx(np.array([5, 0, 4, 1, 9])),
    "t10k-images-idx3-ubyte": idx(pixels(2, 3, 4, seed=1)),
    "t10k-labels-idx1-ubyte": idx(np.array([9, 0])),
}
PACKED = {f"{name}.gz": gzip.compress(content) for name, content in MNIST.items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["MNIST", "FashionMNIST"])
def test_idx_equals_torchvision(tmp_path, name):
    from torchvision import datasets

    folder = sample("mnist") if name == "MNIST" else fashion_mnist()
    unpacked = {path.stem: gzip.decompress(path.read_bytes()) for path in folder.iterdir()}
    save_all(tmp_path / name / "raw", unpacked)
    data = build(tmp_path, folder, "idx", **DATASETS[name].options)
    for part in ("train", "test"):
        theirs = getattr(datasets, name)(tmp_path, train=part == "train")
        assert np.array_equal(data.parts[part].images[:, 0], theirs.data)
        assert np.array_equal(data.parts[part].labels, theirs.targets)
    assert data.classes == [label.split(" - ")[0] for label in theirs.classes]
    train = data.parts["train"].images[::5] / np.float32(255)
    assert [*data.pixels.mean, *data.pixels.std] == pytest.approx([train.mean(), train.std()], 0.01)


@pytest.mark.parametrize(
    "files",
    [
        PACKED,
        MNIST | PACKED | {"README.md": "hello", "._train-images-idx3-ubyte": "litter"},
        {name.replace("-idx", ".idx"): content for name, content in MNIST.items()},
        {f"MNIST/raw/{name.upper()}": content for name, content in MNIST.items()},
        {"mnist.zip": zipped({f"data/{name}": content for name, content in PACKED.items()})},
        {"mnist.tar.xz": tarred(MNIST, "xz")},
    ],
)
def test_idx_reads_alike_however_it_is_kept(tmp_path, files):
    plain = read(save_all(tmp_path / "plain", MNIST), "idx")
    assert [row[:2] for row in plain[0][4:]] == [("train", 9), ("test", 9), ("test", 0)]
    assert read(save_all(tmp_path / "other", files), "idx") == plain


@seeded
@given(images=arrays(np.uint8, array_shapes(min_dims=3, max_dims=3)), change=st.integers(-30, 3))
def test_idx_is_read_exactly_at_its_right_length_and_at_no_other(tmp_path_factory, images, change):
    labels, folder = images[:, 0, 0], tmp_path_factory.mktemp("idx")
    save_all(folder, {"images.idx3": idx(images), "labels.idx1": idx(labels)})
    expected = [("all", image[0][0], None, [image]) for image in images.tolist()]
    assert read(folder, "idx") == (expected, {})
    save_all(
        folder,
        {"images.idx3": idx(images)[:change] if change < 0 else idx(images) + bytes(change + 1)},
    )
    with pytest.raises(FedpipeError, match=r"images\.idx3"):
        read(folder, "idx")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"t10k-labels-idx1-ubyte": None}, "without the test labels"),
        ({"t10k-labels-idx1-ubyte": idx(np.arange(3))}, "claims 2 images, but .* 3 labels"),
        ({"t10k-labels-idx1-ubyte": PACKED["t10k-labels-idx1-ubyte.gz"]}, "Add .gz"),
        ({"t10k-labels-idx1-ubyte": b"<html>Not found</html>"}, "not an IDX file of labels"),
        ({"t10k-labels-idx1-ubyte.gz": gzip.compress(idx(np.arange(2)))}, "two different files"),
        ({"t10k-labels-idx1-ubyte.gz": PACKED["t10k-labels-idx1-ubyte.gz"][:-4]}, "cut short"),
    ],
)
def test_faulty_idx_files_are_named(tmp_path, changes, message):
    files = {name: content for name, content in (MNIST | changes).items() if content}
    with pytest.raises(FedpipeError, match=message):
        read(save_all(tmp_path, files), "idx")
