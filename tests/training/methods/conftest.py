import pytest

import fedpipe
from tests.tiny import tiny_split


@pytest.fixture(scope="session")
def fed(tmp_path_factory):
    """Seven clients. No epoch ends in a single row, and the smallest client lacks a label."""
    sizes = (40, 25, 2, 32, 18, 9, 21)
    return fedpipe.load(tiny_split(tmp_path_factory.mktemp("seven"), "features", sizes, 140, 60))


@pytest.fixture(params=["sequential", "stacked"])
def engine(request):
    return request.param
