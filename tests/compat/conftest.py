import pytest

from fedpipe.pipeline import local
from tests.compat.raw_files import lay_out_cifar, lay_out_text


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """A raw file that is not found must fail the test, and never start a download."""
    build = local.build_splits
    monkeypatch.setattr(local, "build_splits", lambda config: build({**config, "offline": True}))


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    """One `dataroot` with the raw files of both CIFARs, SNLI and Sent140."""
    folder = lay_out_text(tmp_path_factory.mktemp("data root"))
    return lay_out_cifar(folder, "cifar-10-python.tar.gz", "cifar-100-python.tar.gz")
