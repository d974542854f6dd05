import hashlib
import pickle
import shutil

import h5py
import numpy as np
import pytest

from fedpipe.errors import FedpipeError
from fedpipe.store.artifact import Artifact, NewerFormatError, write_artifact
from fedpipe.store.data import DataFile
from fedpipe.store.split import SplitFile
from tests.tiny import tiny_split


def write(path, numbers=(1, 2), **more):
    entries = {"b/n": np.array(numbers, np.int32), "a": ["x", "é"], "none": np.empty((0, 3))}
    return write_artifact(path, "k", entries, **{"params": {}, "info": {}} | more)


def test_digest_is_of_the_documented_bytes(tmp_path):
    serialised = (
        b'["k"]\n["b/n@part","train"]\n["a","str",["x","\\u00e9"]]\n'
        b'["b/n","int32",[2]]\n\x01\0\0\0\x02\0\0\0["none","float64",[0,3]]\n'
    )
    digest = write(tmp_path / "f.h5", attributes={"b/n@part": "train"})
    assert digest == hashlib.sha256(serialised).hexdigest()


def test_digest_leaves_out_params_and_info(tmp_path):
    assert write(tmp_path / "a.h5") == write(tmp_path / "b.h5", params={"x": 1}, info={"y": 2})


def test_plain_h5py_reads_the_public_layout(tmp_path):
    path = tiny_split(tmp_path, "pairs")
    split = SplitFile(path)
    data = split.open_data()
    with h5py.File(path) as file, h5py.File(data.path) as source:
        assert file.attrs["format_version"] == 2
        assert file.attrs["data_digest"] == source.attrs["digest"]
        assert file["val/indices"].attrs["part"] == "train"
        start, end = file["train/offsets"][1:3]
        assert file["train/indices"][start:end].tolist() == split.train[1].tolist()
        tokens = source["test/text/1/tokens"][()]
        assert tokens.tolist() == data.parts["test"].text[1].values.tolist()
        assert source["classes"].asstr()[()].tolist() == data.classes == ["a", "b", "c"]
    assert all(array.ctypes.data % 64 == 0 for array in data.arrays.values())


def test_a_flipped_bit_fails_verification(tmp_path):
    path = tmp_path / "f.h5"
    write(path, numbers=[0x01234567])
    Artifact(path).verify()
    path.write_bytes(path.read_bytes().replace(b"\x67\x45\x23\x01", b"\x66\x45\x23\x01"))
    with pytest.raises(FedpipeError, match="does not match its digest"):
        Artifact(path).verify()


@pytest.mark.parametrize("kept", [0, 100, -1])
def test_a_truncated_file_is_named(tmp_path, kept):
    path = tmp_path / "f.h5"
    write(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(FedpipeError, match=r"f\.h5 is (damaged|empty)"):
        Artifact(path)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    write(tmp_path / "f.h5")
    with h5py.File(tmp_path / "f.h5", "r+") as file:
        file.attrs["format_version"] = 4
    with pytest.raises(NewerFormatError, match="Upgrade"):
        Artifact(tmp_path / "f.h5")


def test_a_reader_keeps_its_contents_through_a_rebuild(tmp_path):
    write(tmp_path / "f.h5")
    reader = Artifact(tmp_path / "f.h5")
    pickled = pickle.dumps(reader)
    assert pickle.loads(pickled).arrays["b/n"].tolist() == [1, 2]
    write(tmp_path / "f.h5", numbers=(7, 8, 9))
    assert (reader.arrays["b/n"].tolist(), reader.strings("a")) == ([1, 2], ["x", "é"])
    with pytest.raises(FedpipeError, match="rebuilt"):
        pickle.loads(pickled)


def test_a_split_refuses_other_data(tmp_path):
    path = tiny_split(tmp_path / "one", "features")
    tiny_split(tmp_path / "two", "sentence")
    with pytest.raises(FedpipeError, match="fedpipe-data file is needed"):
        DataFile(path)
    shutil.copy(tmp_path / "two/tiny/data.h5", tmp_path / "one/tiny/data.h5")
    with pytest.raises(FedpipeError, match="made from other data"):
        SplitFile(path).open_data()
