import os
import subprocess
import sys
from functools import cache

import pytest
import torch

from tests.pretrained import tiny_models

_FETCH = "import sys, fedpipe.pretrained.fetch as f; f.fetch_model(sys.argv[1])"


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """`model("bert")` is the folder of one of `tiny_models`. Read only."""

    @cache
    def saved(name):
        folder = tmp_path_factory.mktemp("models") / name
        with torch.random.fork_rng():
            torch.manual_seed(0)
            getattr(tiny_models, name)(folder)
        return str(folder)

    return saved


@pytest.fixture(scope="session")
def real():
    """`real(name)` puts a model into the Hub's cache, from which the tests then take it offline."""

    @cache
    def fetched(name):
        command, online = [sys.executable, "-c", _FETCH, name], {"HF_HUB_OFFLINE": "0"}
        done = subprocess.run(command, env=os.environ | online, capture_output=True, text=True)
        if "FedpipeError: cannot get" in done.stderr:
            pytest.skip(f"the model {name} cannot be fetched")
        assert not done.returncode, done.stderr
        return name

    return fetched


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
