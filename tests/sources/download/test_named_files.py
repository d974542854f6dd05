"""The images that a table names are inputs of its dataset, wherever they lie."""

import os
import shutil

import numpy as np
import pytest

import fedpipe
from tests.sources.building import config
from tests.sources.files import picture, save_all


def grey(level):
    return picture(np.full((4, 4), level, np.uint8))


@pytest.fixture
def build(tmp_path):
    rows = "".join(f"../photos/{n}.png,{'ab'[n % 2]}\n" for n in range(21))
    save_all(tmp_path, {"in/all.csv": f"file,label\n{rows}".encode()})
    save_all(tmp_path, {f"photos/{n}.png": grey(n) for n in range(20)})

    def build():
        """Return the grey levels of all rows, and when the dataset was written."""
        data = fedpipe.load(fedpipe.build_splits(config(tmp_path, image="file"))[0]).data
        levels = [level for part in data.parts.values() for level in part.images[:, 0, 0, 0]]
        return sorted(levels), data.path.stat().st_mtime_ns

    assert build()[0] == list(range(20))
    return build


def test_a_replaced_image_is_read_again(build, tmp_path):
    (tmp_path / "photos/0.png").write_bytes(grey(200))
    assert build()[0] == [*range(1, 20), 200]


def test_an_image_that_was_missing_is_read_once_it_is_there(build, tmp_path):
    (tmp_path / "photos/20.png").write_bytes(grey(20))
    assert build()[0] == list(range(21))


def test_touching_or_deleting_all_images_rebuilds_nothing(build, tmp_path):
    before = build()
    os.utime(tmp_path / "photos/3.png", (0, 0))
    assert build() == before
    shutil.rmtree(tmp_path / "photos")
    assert build() == before
