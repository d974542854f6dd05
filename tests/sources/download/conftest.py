import threading
from types import SimpleNamespace

import pytest
from tenacity import nap

from tests.sources.download.server import Server


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that the downloader meant to sleep."""
    slept = []
    monkeypatch.setattr(nap, "time", SimpleNamespace(sleep=slept.append))
    return slept


@pytest.fixture
def server(pauses, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.release.set()
        server.shutdown()
