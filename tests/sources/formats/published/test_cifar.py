"""The CIFAR formats, against torchvision's readers."""

import io
import pickle
import tarfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from fedpipe import FedpipeError
from fedpipe.sources.archives.members import Member
from fedpipe.sources.formats.published.pickles import unpickle_arrays
from tests.samples import sample
from tests.sources.files import pixels, save_all, seeded
from tests.text.chain import build


@pytest.mark.parametrize(("number", "labels"), [(10, None), (100, "fine"), (100, "coarse")])
def test_cifar_equals_torchvision_in_every_layout(tmp_path, monkeypatch, number, labels):
    from torchvision.datasets import cifar

    monkeypatch.setattr(cifar, "check_integrity", lambda *arguments: True)  # the samples are cut
    archives = [sample(f"cifar-{number}-{layout}.tar.gz") for layout in ("python", "binary")]
    for path in archives:
        with tarfile.open(path) as archive:
            archive.extractall(tmp_path / "both", filter="data")
    keys = {"labels": labels} if labels else {}
    sources = [*archives, tmp_path / "both"]
    data, *others = (build(tmp_path, source, f"cifar{number}", **keys) for source in sources)
    assert [other.digest for other in others] == [data.digest] * 2
    assert (data.pixels.flip, data.pixels.crop_padding) == (True, 4)
    for part in ("train", "test"):
        theirs = getattr(cifar, f"CIFAR{number}")(tmp_path / "both", train=part == "train")
        assert np.array_equal(data.parts[part].images, theirs.data.transpose(0, 3, 1, 2))
        if labels == "coarse":
            folder = tmp_path / "both" / theirs.base_folder
            batch, meta = (
                pickle.loads((folder / n).read_bytes(), encoding="latin1") for n in (part, "meta")
            )
            theirs.targets, theirs.classes = batch["coarse_labels"], meta["coarse_label_names"]
        assert data.parts[part].labels.tolist() == theirs.targets
        assert data.classes == theirs.classes


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data_batch_3.bin": None}, "lacks data_batch_3"),
        ({"data_batch_3.bin": bytes(3073 * 2 - 1)}, "no whole number of CIFAR-10 rows"),
        ({"data_batch_3.bin": bytes(3073)}, "different numbers of images"),
        ({"test_batch.bin": b"\x0a" * 3073}, "the label 10"),
        (
            {"test_batch.bin": None, "test_batch": pickle.dumps({"data": pixels(1, 3072)})},
            "no 'labels'",
        ),
        (
            {
                "test_batch.bin": None,
                "test_batch": pickle.dumps({"data": pixels(2, 3072), "labels": [1]}),
            },
            "not 3,072 bytes for each label",
        ),
    ],
)
def test_faulty_cifar_files_are_named(tmp_path, changes, message):
    whole = {f"data_batch_{n}.bin": bytes(3073 * 2) for n in range(1, 6)} | {
        "test_batch.bin": bytes(3073)
    }
    files = {name: content for name, content in (whole | changes).items() if content}
    with pytest.raises(FedpipeError, match=message):
        build(tmp_path, save_all(tmp_path / "cifar", files), "cifar10")


@seeded
@given(
    array=arrays(st.sampled_from(["u1", ">i2", "<i8"]), array_shapes(min_side=0)),
    order=st.sampled_from("CF"),
    protocol=st.integers(2, 5),
)
def test_arrays_pickled_again_by_today_s_numpy_are_read(array, order, protocol):
    batch = {b"data": np.asarray(array, order=order), "labels": list(array.ravel())}
    content = pickle.dumps(batch, protocol)
    member = Member("batch", "batch", len(content), lambda: io.BytesIO(content))
    data, labels = unpickle_arrays(member, ("data", "labels"))
    assert np.array_equal(data, array)
    assert np.array_equal(labels, array.ravel())
