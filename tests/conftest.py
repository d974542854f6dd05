import os
import shutil

import pytest
from filelock import FileLock

from tests import skips
from tests.commands import snakemake

# Several workers share the cores, and libraries that each take all of them crawl.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Flower Datasets is used on local data alone.
os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "HF_HUB_OFFLINE": "1"}


def pytest_configure(config):
    if os.environ.get(skips.VARIABLE):
        config.pluginmanager.register(skips)


def pytest_collection_modifyitems(items):
    """Start with the file that takes minutes, so that no worker is left alone at the end."""
    items.sort(key=lambda item: item.path.name != "test_conformance.py")


@pytest.fixture(scope="session")
def built_demo(tmp_path_factory, worker_id):
    """The folder in which `snakemake --cores 8` built the demo, once for all workers. Read only."""
    base = tmp_path_factory.getbasetemp()
    base = base if worker_id == "master" else base.parent
    folder, output = base / "the demo", base / "demo.txt"
    with FileLock(base / "demo.lock"):
        if not output.exists():
            output.write_text(snakemake(folder, None, "--cores", "8"))
    return folder


@pytest.fixture
def demo(built_demo, tmp_path):
    """A copy of the built demo, with new file times and without Snakemake's notes."""
    ignore = shutil.ignore_patterns(".snakemake")
    return shutil.copytree(built_demo, tmp_path / "copy", ignore=ignore, copy_function=shutil.copy)
