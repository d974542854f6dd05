"""Datasets that were built before the readers' last correction."""

import json
from contextlib import contextmanager

import h5py
import pytest

from fedpipe import FedpipeError, build_splits
from fedpipe.pipeline.stages import convert, filter_vectors, rereading
from fedpipe.sources.formats.table.decimal_marks import DecimalMarks
from tests.pipeline.configs import stale_stages
from tests.sources.building import built, config
from tests.sources.files import save_all

TABLE = "x;label\n1.500;a\n2.25;b\n3.125;a\n"
PLAIN = TABLE.replace("2.25", "2.250").replace(";", ",")


@contextmanager
def before_the_correction(*faults):
    """Each fault is the arguments of a `setattr`."""
    with pytest.MonkeyPatch.context() as patch:
        for fault in (convert, "READING", rereading.READING - 1), *faults:
            patch.setattr(*fault)
        yield


def values(data):
    return sorted(x for part in data.parts.values() for x in part.features[:, 0].tolist())


def test_what_was_read_rightly_is_read_once_and_not_rebuilt(tmp_path, monkeypatch):
    with before_the_correction():
        path = built(tmp_path, TABLE, features="*").path
    content = path.read_bytes()
    assert stale_stages(config(tmp_path, features="*")) == []
    monkeypatch.setattr(rereading, "_compare", lambda *_: pytest.fail("it was read again"))
    build_splits(config(tmp_path, features="*"))
    assert path.read_bytes() == content


def test_what_was_misread_is_rebuilt_if_its_source_is_there(tmp_path):
    with before_the_correction(
        (DecimalMarks, "of", lambda _, __, names: dict.fromkeys(names, ","))
    ):
        assert values(built(tmp_path, PLAIN, features="*")) == [1500, 2250, 3125]
    (tmp_path / "in").rename(tmp_path / "away")
    assert stale_stages(config(tmp_path, features="*")) == []
    (tmp_path / "away").rename(tmp_path / "in")
    assert stale_stages(config(tmp_path, features="*")) == ["convert", "split"]
    assert values(built(tmp_path, {}, features="*")) == [1.5, 2.25, 3.125]
    assert stale_stages(config(tmp_path, features="*")) == []


def test_what_is_refused_now_stops_the_build_and_stays(tmp_path):
    prices = "x,label\n" + "".join(f"{k % 7},{k * 13}\n" for k in range(40))
    with before_the_correction((convert, "check_data", lambda *_: None)):
        path = built(tmp_path, prices, features="*").path
    with pytest.raises(FedpipeError, match="`task: regression`"):
        built(tmp_path, {}, features="*")
    with h5py.File(path) as file:
        assert json.loads(file.attrs["info"])["reading"] == rereading.READING - 1


def test_uncased_vectors_are_filtered_again_only_for_capitals(tmp_path):
    vectors = save_all(tmp_path, {"v.txt": "the 1 2\ncat 3 4\n"}) / "v.txt"
    keys = {"text": "text", "vectors": str(vectors)}
    for text, stages in ("the", []), ("The", ["filter_vectors", "embed", "split"]):
        with before_the_correction((filter_vectors, "known_in_lower_case", lambda *_: [])):
            built(tmp_path / text, "text,label\n" + f"{text} cat,a\n" * 2, **keys)
        assert stale_stages(config(tmp_path / text, **keys)) == stages
