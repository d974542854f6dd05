"""A URL's password or token is used, and written nowhere."""

import pytest

import fedpipe
from tests.commands import snakemake
from tests.sources.building import config
from tests.sources.download.server import answer

TABLE = b"x,label\n" + b"".join(b"%d.5,%c\n" % (n, b"ab"[n % 2]) for n in range(40))


def files_with(secret, folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "config.yaml")
    return [path for path in files if secret.encode() in path.read_bytes()]


@pytest.mark.slow
@pytest.mark.parametrize("fails", [False, True])
def test_a_build_sends_the_token_and_stores_none(tmp_path, server, fails):
    server.files = {} if fails else {"/t.csv?token=HUSH1": TABLE}
    with_password = server.url.replace("//", "//me:HUSH2@")
    mapping = config(tmp_path, features="x", source=f"{with_password}/t.csv?token=HUSH1")
    mapping["mirrors"] = [server.url.replace("//", "//me:HUSH3@") + "/mirror"]
    output = snakemake(tmp_path, mapping, "splits", "--printshellcmds", fails=fails)
    assert ("/t.csv?token=HUSH1", 0) in server.requests
    assert "HUSH" not in output
    assert files_with("HUSH", tmp_path) == []


def test_another_query_is_another_source(tmp_path, server):
    server.files = {"/t.csv?v=1": TABLE, "/t.csv?v=2": TABLE.replace(b",b", b",c")}
    for version, classes in ((1, ["a", "b"]), (2, ["a", "c"])):
        mapping = config(tmp_path, features="x", source=f"{server.url}/t.csv?v={version}")
        [split] = fedpipe.build_splits(mapping | {"downloads": str(tmp_path / "downloads")})
        assert fedpipe.load(split).classes == classes


def test_an_error_of_the_http_library_does_not_quote_the_token(tmp_path, server):
    server.script = [answer(302, headers={"Location": "nothing:///t.csv?token=HUSH"})]
    mapping = config(tmp_path, features="x", source=f"{server.url}/t.csv")
    with pytest.raises(fedpipe.FedpipeError, match="No connection adapters") as error:
        fedpipe.build_splits(mapping | {"downloads": str(tmp_path / "downloads")})
    assert "HUSH" not in str(error.value)
