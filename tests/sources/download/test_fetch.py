"""Which file a catalog name or a `source` stands for."""

import gzip
import hashlib
import re

import pytest

from fedpipe import FedpipeError
from fedpipe.pipeline.local import build_splits
from fedpipe.sources import catalog
from fedpipe.sources.catalog import FileVariant
from fedpipe.sources.download.fetch import fetch
from fedpipe.sources.download.receipt import Receipt
from fedpipe.store.data import DataFile
from tests.samples import fashion_mnist, sample
from tests.sources.files import npz, pixels, save_all


def sha256(content):
    return hashlib.sha256(content).hexdigest()


@pytest.fixture
def get(tmp_path):
    def get(name, source=None, checksums=(), mirrors=(), offline=True):
        folders = {"downloads": tmp_path / "downloads", "mirrors": list(map(str, mirrors))}
        return fetch(name, source and {"all": [str(source)]}, checksums, offline=offline, **folders)

    return get


@pytest.fixture
def toy(server, monkeypatch):
    """A catalog whose one entry has two URLs and two checksums."""
    urls = f"{server.url}/home/toy.bin", f"{server.url}/copy/toy.bin"
    variant = FileVariant("toy.bin", (sha256(b"first"), sha256(b"second")), urls)
    monkeypatch.setattr(catalog, "FILES", {"Toy": ((variant,),)})


def test_every_catalog_file_has_a_checksum_and_a_url():
    for name, files in catalog.FILES.items():
        assert all(best.sha256 and best.urls for best, *_ in files), name
        checksums = [checksum for file in files for variant in file for checksum in variant.sha256]
        assert all(re.fullmatch("[0-9a-f]{64}", checksum) for checksum in checksums), name
    assert {vectors.archive for vectors in catalog.VECTORS.values()} < set(catalog.FILES)


def test_locations_are_tried_in_order_until_a_checksum_matches(get, toy, server, tmp_path):
    server.files = {"/mirror/toy.bin": b"wrong", "/copy/toy.bin": b"second"}
    receipt = get("Toy", mirrors=[tmp_path / "absent", f"{server.url}/mirror/"], offline=False)
    asked = ["/mirror/Toy/toy.bin", "/mirror/toy.bin", "/home/toy.bin", "/copy/toy.bin"]
    assert [path for path, _ in server.requests] == asked
    assert receipt.paths == {"all": [tmp_path / "downloads/Toy/toy.bin"]}
    summary = {"name": "toy.bin", "bytes": 6, "sha256": sha256(b"second"), "pinned": True}
    assert receipt.summary() == [summary]


def test_offline_asks_only_mirrors(get, toy, server):
    server.files = {"/home/toy.bin": b"first"}
    with pytest.raises(FedpipeError, match=r"`offline` is set.*comes from .*/home/toy.bin"):
        get("Toy", mirrors=[f"{server.url}/mirror"])
    assert [path for path, _ in server.requests] == ["/mirror/Toy/toy.bin", "/mirror/toy.bin"]


def test_a_download_that_was_changed_is_reported_and_left(get, toy, tmp_path):
    save_all(tmp_path, {"mirror/toy.bin": b"first"})
    (path,) = get("Toy", mirrors=[tmp_path / "mirror"]).paths["all"]
    path.write_bytes(b"fixed")
    with pytest.raises(FedpipeError, match=f"has the sha256 checksum {sha256(b'fixed')}, not"):
        get("Toy", mirrors=[tmp_path / "mirror"])
    assert path.read_bytes() == b"fixed"


def test_a_file_without_a_checksum_is_logged_and_recorded(get, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(catalog, "FILES", {"Toy": ((FileVariant("toy.bin", ()),),)})
    save_all(tmp_path, {"downloads/Toy/toy.bin": b"any"})
    assert get("Toy").summary()[0]["sha256"] == sha256(b"any")
    assert (
        f"no checksum is pinned for toy.bin; recorded its sha256, {sha256(b'any')}" in caplog.text
    )


@pytest.mark.parametrize("name", ["MNIST", "FashionMNIST"])
def test_real_files_match_their_checksums_packed_and_unpacked(get, tmp_path, name):
    folder = sample("mnist") if name == "MNIST" else fashion_mnist()
    packed = get(name, mirrors=[folder] if name == "MNIST" else [])  # Debian's needs no mirror
    for path in packed.paths["all"]:
        save_all(path.parent / "raw", {path.stem: gzip.decompress(path.read_bytes())})
        path.unlink()
    unpacked = get(name)
    assert {path.parent.name for path in unpacked.paths["all"]} == {"raw"}
    assert [file["pinned"] for file in packed.summary() + unpacked.summary()] == [True] * 8


def test_two_urls_with_one_file_name_stay_apart(get, server):
    server.files = {"/a/rows.csv": b"a", "/b/rows.csv": b"b"}
    for letter in "abab":
        (path,) = get("mine", f"{server.url}/{letter}/rows.csv", offline=False).paths["all"]
        assert (path.name, path.read_text()) == ("rows.csv", letter)
    assert len(server.requests) == 2


@pytest.mark.parametrize("last", ["..%2F..%2Fout.csv", "$(date);%60date%60.csv", ".lock"])
def test_a_url_cannot_choose_where_its_file_goes(get, server, tmp_path, last):
    server.files = {f"/{last}": b"rows"}
    (path,) = get("mine", f"{server.url}/{last}", offline=False).paths["all"]
    assert path.parent == tmp_path / "downloads/mine"
    assert re.fullmatch(r"\w[\w.]*", path.name)


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("../out", "rows.csv", "plain name"),
        ("mine", "absent.csv", "does not exist.*Relative paths start at"),
        ("mine", "ftp://files.invalid/rows.csv", "only http and https"),
        ("MINST", None, "Did you mean 'MNIST'"),
    ],
)
def test_what_cannot_be_fetched_is_named(get, name, source, message):
    with pytest.raises(FedpipeError, match=message):
        get(name, source)


def test_a_local_source_is_read_in_place_and_can_be_pinned(get, tmp_path):
    folder = save_all(tmp_path / "my data", {"b.csv": b"b", "a.csv": b"a", ".DS_Store": b"x"})
    listing = f"{sha256(b'a')}  a.csv\n{sha256(b'b')}  b.csv\n"
    assert get("mine", folder.as_uri(), [sha256(listing.encode())]).paths == {"all": [folder]}
    with pytest.raises(FedpipeError, match="correct `sha256`"):
        get("mine", folder / "a.csv", [sha256(b"b")])
    assert not (tmp_path / "downloads").exists()


def test_a_receipt_sees_a_file_added_to_its_folder(get, tmp_path):
    folder = save_all(tmp_path / "data", {"a.csv": b"a"})
    get("mine", folder).write(tmp_path / "receipt.json", {})
    receipt = Receipt.read(tmp_path / "receipt.json")
    save_all(folder, {"Thumbs.db": b"x"})
    assert not receipt.changed()
    save_all(folder, {"b.csv": b"b"})
    assert receipt.changed()


def test_a_source_changed_in_place_is_built_again(tmp_path):
    config = {
        "results": str(tmp_path / "results"),
        "downloads": str(tmp_path / "downloads"),
        "datasets": {"mine": {"format": "arrays", "source": str(tmp_path / "rows.npz")}},
        "experiments": [{"dataset": "mine", "partition": "iid", "clients": 2}],
    }
    for seed in (0, 1):  # files of one size
        x, y = pixels(4, 5, 5, seed=seed), [0, 1, 0, 1]
        save_all(tmp_path, {"rows.npz": npz(x_train=x, y_train=y, x_test=x, y_test=y)})
        build_splits(config)
        assert (DataFile(tmp_path / "results/mine/data.h5").parts["train"].images[:, 0] == x).all()
