import shutil
import sys
from pathlib import Path

import pytest
import yaml


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Enters a copy of what a format version stored, with new file times. Returns its config."""

    def enter(version):
        source = Path(__file__).with_name(str(version))
        monkeypatch.chdir(shutil.copytree(source, tmp_path / "copy", copy_function=shutil.copy))
        monkeypatch.syspath_prepend(tmp_path / "copy")
        for archive in Path().glob("*.tar.gz"):
            shutil.unpack_archive(archive)
        return yaml.safe_load(Path("config.yaml").read_text())

    monkeypatch.delitem(sys.modules, "ours", raising=False)
    yield enter
    sys.modules.pop("ours", None)
