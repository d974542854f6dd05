from functools import cache

import pytest

import fedpipe
from fedpipe.store.split import FeatureNoise
from tests.data.corpora import corpus_split
from tests.tiny import tiny_split


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Open a tiny federation of the given kind. Its clients have 40, 25, 3 and 32 rows."""

    @cache
    def path(kind, sigma):
        noise = FeatureNoise(sigma, 7) if sigma else None
        return tiny_split(tmp_path_factory.mktemp(kind), kind, noise=noise)

    return lambda kind, sigma=0: fedpipe.load(path(kind, sigma))


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Open a real corpus, split among 4 clients. Keywords go into the corpus's config entry."""

    @cache
    def path(name, **keys):
        return corpus_split(tmp_path_factory.mktemp(name), name, **keys)

    return lambda name, **keys: fedpipe.load(path(name, **keys))
