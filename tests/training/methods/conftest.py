import pytest

import fedpipe
from fedpipe.store.split import write_split
from tests.tiny import tiny_split


@pytest.fixture(scope="session")
def fed(tmp_path_factory):
    """Seven clients. No epoch ends in a single row, and the smallest client lacks a label."""
    sizes = (40, 25, 2, 32, 18, 9, 21)
    return fedpipe.load(tiny_split(tmp_path_factory.mktemp("seven"), "features", sizes, 140, 60))


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """Five clients with images of 28×28, and a server with 20."""
    path = tiny_split(tmp_path_factory.mktemp("five"), "images", (20, 33, 7, 18, 12), 70, 20)
    split, path = fedpipe.load(path).split, path.with_name("seed-1.h5")
    kept = {key: getattr(split, key) for key in ("train", "test", "val_part", "data_digest")}
    write_split(path, val=split.val[:0], server=split.val, params={}, info={}, **kept)
    return fedpipe.load(path)


@pytest.fixture(params=["sequential", "stacked"])
def engine(request):
    return request.param
