"""Datasets from a stand-in for the Hub, on the loopback interface."""

import hashlib
import json
import os
from pathlib import Path

import pytest

from fedpipe import FedpipeError
from fedpipe.sources.catalog import HUB_DATASETS
from fedpipe.sources.download import hub_splits
from fedpipe.sources.hub_location import HubLocation
from tests.commands import snakemake
from tests.pretrained.hub import serving, use
from tests.sources.files import picture, pixels, save_all, zipped
from tests.sources.hub_tables import built, image_cells, labels, parquet

CARD = b"""---
configs:
- config_name: short
  data_files:
  - {split: train, path: short/train-*}
  - {split: validation, path: short/validation-*}
  - {split: test, path: [short/test-*]}
  - {split: extra, path: short/extra-*}
- config_name: joined
  data_files: [joined/train.csv, joined/dev.csv]
- config_name: folder
  data_dir: joined
---
# Reviews
"""


def texts(name, *numbers):
    column = [f"{name} row {i}" for i in range(len(numbers))]
    return parquet({"text": column, "label": list(numbers)}, label=["poor", "fine"])


REVIEWS = {
    "README.md": CARD,
    "joined/dev.csv": b"text,label\nthree,c\nfour,c\n",
    "joined/train.csv": b"text,label\none,a\ntwo,b\n",
    "short/extra-00000-of-00001.parquet": texts("extra", 0),
    "short/test-00000-of-00001.parquet": texts("test", 1, -1, 0),
    "short/train-00000-of-00002.parquet": texts("first", 0, 1),
    "short/train-00001-of-00002.parquet": texts("second", 1),
    "short/train-old/1.parquet": texts("old", 0),
    "short/validation-00000-of-00001.parquet": texts("val", 1),
}
SHORT = {"train": ["poor", "fine", "fine"], "val": ["fine"], "test": ["fine", "poor"]}
URL = "hf://datasets/org/reviews"


@pytest.fixture
def hub(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    repositories = {"org/reviews": dict(REVIEWS), "org/gated": REVIEWS}
    repositories["org/script"] = {"README.md": b"", "load.py": b"-"}
    repositories["org/card"] = {"README.md": b"---\nconfigs: [a\n---\n", "train.csv": b"-"}
    with serving(repositories) as server:
        use(server, monkeypatch, tmp_path / "cache")
        yield server


def build(source=URL, results="results", offline=False, **keys):
    entry = {"source": source, "text": "text", **keys}
    return built("d", {"d": entry}, results, offline=offline)


def test_only_the_subsets_parts_are_fetched_and_the_commit_is_kept(hub):
    data = build(subset="short")
    assert labels(data) == SHORT and data.classes == ["poor", "fine"]
    assert data.info["dropped"] == {"no label": 1}
    unused = ("joined", "short/extra", "short/train-old")
    assert sorted(hub.sent) == [name for name in REVIEWS if not name.startswith(unused)]
    commit = hashlib.sha1(repr(REVIEWS).encode()).hexdigest()
    assert json.loads(Path("results/d/sources/data.json").read_text())["commit"] == commit

    hub.models["org/reviews"]["short/train-00001-of-00002.parquet"] = texts("new", 0)
    assert build(subset="short").digest == data.digest
    assert build(f"{URL}@{commit}", "pinned", offline=True, subset="short").digest == data.digest
    assert labels(build(URL, "later", subset="short"))["train"] == ["poor", "fine", "poor"]


def test_by_part_the_revision_is_resolved_once(hub):
    data = build({"train": URL, "test": f"{URL}/validation"}, subset="short")
    assert labels(data) == {"train": SHORT["train"], "test": SHORT["val"]}
    assert hub.resolved == ["org/reviews"]
    assert not any("test-" in name for name in hub.sent)


@pytest.mark.parametrize(
    ("source", "subset", "rows"),
    [
        (URL, "joined", {"train": 3, "test": 1}),
        (URL, "folder", {"train": 1, "val": 2, "test": 1}),
        (f"{URL}@main/short", None, {"train": 3, "val": 1, "test": 2}),
        (f"{URL}/short/t*.parquet", None, {"train": 3, "test": 2}),
        (f"{URL}/joined/dev.csv", None, {"train": 1, "test": 1}),
    ],
)
def test_what_a_card_or_a_path_selects(hub, source, subset, rows):
    data = build(source, subset=subset)
    assert {name: len(part.labels) for name, part in data.parts.items()} == rows


def test_offline_a_shard_that_the_cache_lacks_is_missed(hub):
    build(f"{URL}/short/train-00000-of-00002.parquet")
    with pytest.raises(FedpipeError, match=r"`offline` is set.*--repo-type dataset"):
        build(f"{URL}/train", "offline", offline=True, subset="short")


def test_without_a_network_the_cache_serves(hub, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)  # between the library's retries
    digest = build(subset="short").digest
    hub.shutdown()
    hub.server_close()
    assert build(URL, "again", subset="short").digest == digest
    with pytest.raises(FedpipeError, match=r"cannot be reached.*hf download org/other"):
        build("hf://datasets/org/other", "other")


@pytest.mark.parametrize(
    ("source", "keys", "message"),
    [
        ("hf://datasets/org/unknown", {}, "no such dataset.*hf auth login"),
        ("hf://datasets/org/gated", {}, "Accept its terms at http://.*/datasets/org/gated"),
        (f"{URL}@v9", {}, "no such revision"),
        (URL, {}, "Set `subset` to one of short, joined, folder"),
        (URL, {"subset": "shrot"}, "Did you mean 'short'"),
        (f"{URL}/long", {"subset": "short"}, "no file, folder or split 'long'. It has train,"),
        ({"train": URL, "test": URL}, {"subset": "folder"}, "no test split, only dev, train"),
        ({"train": URL, "test": URL}, {"subset": "joined"}, "no test split, only train"),
        ("hf://datasets/org/script", {}, "holds no table.*refs/convert/parquet"),
        ("hf://datasets/org/card", {}, "`configs` at the top of its README.md"),
        ("hf://org/reviews", {}, "Write hf://datasets/org/name"),
        ("t.csv", {"format": "table", "subset": "short"}, "`subset` is for a table whose"),
    ],
)
def test_a_refusal_names_the_remedy(hub, source, keys, message):
    with pytest.raises(FedpipeError, match=message):
        build(source, **keys)


@pytest.mark.parametrize(
    "names",
    [
        "data/train-00000-of-00001.csv data/test-00000-of-00001.csv raw/train.csv",
        "train.csv eval.csv",
        "train/a.csv train/b.csv evaluation/a.csv old_train.csv",
        "my_training_2.csv dev0.csv testing.csv latest.csv",
        "train.csv train_more.csv train_3.tsv train.jsonl test.csv",
        "a.csv b/c.csv",
    ],
)
def test_without_a_card_the_files_are_those_that_datasets_chooses(hub, tmp_path, names):
    datasets = pytest.importorskip("datasets")
    files = {n: f"text,label\nx,{n}\ny,{n}\n".encode() for n in names.split()}
    hub.models["org/bare"] = files
    folder = str(save_all(tmp_path / "bare", files))
    theirs = datasets.load_dataset_builder(folder, cache_dir=str(tmp_path)).config.data_files
    expected = {
        str(split).replace("validation", "val"): {os.path.relpath(path, folder) for path in paths}
        for split, paths in theirs.items()
    }
    data = build("hf://datasets/org/bare", task="classification")
    found = {part: set(own) for part, own in labels(data).items()}
    if "test" not in expected:
        found["train"] |= found.pop("test")
    assert found == expected


def test_the_hubs_own_conversion_has_subsets_and_partial_splits(hub):
    hub.models["org/bare"] = {
        "de/train/0000.parquet": texts("de", 0, 0),
        "de/test/0000.parquet": texts("de test", 0),
        "en/train/0000.parquet": texts("en", 1, 0),
        "en/train/0001.parquet": texts("en again", 1),
        "en/test/0000.parquet": texts("en test", 1),
        "fr/partial-train/0000.parquet": texts("fr", 1, 0),
    }
    source = "hf://datasets/org/bare"
    expected = {"train": ["fine", "poor", "fine"], "test": ["fine"]}
    assert labels(build(source, subset="en")) == expected
    with pytest.raises(FedpipeError, match="Set `subset` to one of de, en, fr"):
        build(source)
    with pytest.raises(FedpipeError, match="partial"):
        build(source, subset="fr")


def test_a_receipt_with_a_file_that_is_no_longer_chosen_is_made_again(hub, monkeypatch):
    hub.models["org/bare"] = {
        "data/train-00000-of-00001.parquet": texts("clean", 0, 1),
        "data/test-00000-of-00001.parquet": texts("test", 0),
        "raw/train.parquet": texts("raw", 1, 1),
    }
    with monkeypatch.context() as patch:
        patch.setattr(hub_splits, "_SHARD", "(?P<split>none)")
        assert len(labels(build("hf://datasets/org/bare"))["train"]) == 4
    assert labels(build("hf://datasets/org/bare"))["train"] == ["poor", "fine"]


def test_a_revision_may_hold_slashes():
    for written in ("refs/convert/parquet", "refs%2Fconvert%2Fparquet"):
        place = HubLocation.parse(f"{URL}@{written}/short/train/")
        assert place == HubLocation("org/reviews", "refs/convert/parquet", "short/train")


def test_images_in_folders_and_tables_in_an_archive(hub):
    files = {f"train/{y}/{i}.png": picture(pixels(6, 6, seed=i)) for i, y in enumerate("abab")}
    Path("mine.png").write_bytes(picture(pixels(6, 6)))
    listed = "".join(f"{name[6:]},{name[6]}\n" for name in files) + f"{Path.cwd()}/mine.png,a\n"
    hub.models["org/pets"] = files | {"train/metadata.csv": f"file_name,label\n{listed}".encode()}
    for keys, dropped in (
        ({"image": "file_name"}, "image file not found"),
        ({}, "not an image file"),
    ):
        entry = {"source": "hf://datasets/org/pets", "format": "table" if keys else "images"}
        data = built("d", {"d": entry | keys})
        assert data.classes == ["a", "b"] and data.parts["train"].images.shape == (3, 1, 6, 6)
        assert data.info["dropped"] == {dropped: 1}
    tables = {"train.csv": "text,label\none,a\ntwo,b\n", "test.csv": "text,label\nsix,b\n"}
    hub.models["org/zip"] = {"data.zip": zipped(tables)}
    assert labels(build("hf://datasets/org/zip")) == {"train": ["a", "b"], "test": ["b"]}


@pytest.mark.parametrize(("suffix", "kind"), [("ppm", "PPM"), ("jfif", "JPEG")])
def test_a_table_gets_the_images_of_every_readable_type(hub, suffix, kind):
    files = {f"{i}.{suffix}": picture(pixels(6, 6, 3, seed=i), kind) for i in range(4)}
    listed = "".join(f"{name},{label}\n" for name, label in zip(files, "abab", strict=True))
    hub.models["org/signs"] = files | {"train.csv": f"file,label\n{listed}".encode()}
    entry = {"source": "hf://datasets/org/signs", "format": "table", "image": "file"}
    data = built("d", {"d": entry})
    assert sum(map(len, data.parts.values())) == 4 and not data.info["dropped"]


def test_images_that_an_earlier_build_left_on_the_hub_are_fetched(hub, monkeypatch):
    kinds = ["png"] * 6 + ["ppm"] * 2
    files = {f"{i}.{k}": picture(pixels(6, 6, 3, seed=i), k.upper()) for i, k in enumerate(kinds)}
    listed = "".join(f"{name},{label}\n" for name, label in zip(files, "ab" * 4, strict=True))
    hub.models["org/signs"] = files | {"train.csv": f"file,label\n{listed}".encode()}
    datasets = {"d": {"source": "hf://datasets/org/signs", "format": "table", "image": "file"}}
    with monkeypatch.context() as earlier:
        earlier.setattr("fedpipe.sources.download.hub.IMAGE_SUFFIXES", (".png",))
        assert built("d", datasets).info["dropped"] == {"image file not found": 2}
    data = built("d", datasets)
    assert sum(map(len, data.parts.values())) == 8 and not data.info["dropped"]

    # Images that were all deleted to free space are not missed.
    [snapshot] = Path("cache").glob("**/snapshots/*")
    for name in files:
        (snapshot / name).unlink()
    assert built("d", datasets, offline=True).digest == data.digest


@pytest.mark.parametrize(
    ("name", "repository", "splits", "columns", "rows"),
    [
        ("FEMNIST", "flwrlabs/femnist", "train", "image character writer_id", [9, 1]),
        ("PACS", "flwrlabs/pacs", "train", "image label domain", [9, 1]),
        ("OfficeHome", "flwrlabs/office-home", "train", "image label domain", [9, 1]),
        ("FedISIC2019", "flwrlabs/fed-isic2019", "train test", "image label center", [10, 11]),
        ("TinyImageNet", "zh-plus/tiny-imagenet", "train valid", "image label", [10, 11]),
        ("AGNews", "fancyzhx/ag_news", "train test", "text label", [10, 11]),
        ("SST2", "nyu-mll/glue sst2", "train test validation", "sentence label", [10, 12]),
        ("SVHN", "ufldl-stanford/svhn cropped_digits", "train extra test", "image label", [10, 12]),
        (
            "CelebA",
            "flwrlabs/celeba img_align+identity+attr",
            "train valid test",
            "image Smiling celeb_id",
            [10, 11, 12],
        ),
    ],
)
def test_catalog_entries(hub, name, repository, splits, columns, rows):
    repository, _, subset = repository.partition(" ")
    files, (inputs, label, *user) = {}, columns.split()
    for count, split in enumerate(splits.split(), 10):
        cells = [f"{split} {i}" for i in range(count)]
        table = {inputs: image_cells(count, count) if inputs == "image" else cells}
        table |= {column: [i % 2 for i in range(count)] for column in (label, *user)}
        path = f"{subset or 'data'}/{split}-00000-of-00001-70d52db3.parquet"
        files[path] = parquet(table, **{label: ["z", "a"]})
    if subset:
        listed = [{"split": split, "path": f"{subset}/{split}-*"} for split in splits.split()]
        configs = [{"config_name": "other"}, {"config_name": subset, "data_files": listed}]
        files["README.md"] = f"---\nconfigs: {json.dumps(configs)}\n---\n".encode()
    hub.models[repository] = files
    data = built(name.lower())
    assert [len(part.labels) for part in data.parts.values()] == rows
    assert data.classes == ["z", "a"] and data.params["base"] in HUB_DATASETS
    assert (data.parts["train"].users is not None) == bool(user)


@pytest.mark.slow
def test_from_the_hub_to_a_report(hub, tmp_path):
    columns = {"image": image_cells(40), "character": [0, 1] * 20, "writer_id": [*"abcd"] * 10}
    shard = parquet(columns, character=["zero", "one"])
    hub.models["flwrlabs/femnist"] = {"data/train-00000-of-00001.parquet": shard}
    train = {"model": "mlp", "rounds": 1}
    config = {"experiments": [{"dataset": "FEMNIST", "partition": "natural", "train": train}]}
    settings = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_OFFLINE": "0"}
    snakemake(tmp_path, config, env=os.environ | settings | {"HF_HOME": str(tmp_path / "home")})
    [page] = Path("results/report").glob("*.html")
    assert "EMNIST: an extension of MNIST" in page.read_text()
    commit = hashlib.sha1(repr(hub.models["flwrlabs/femnist"]).encode()).hexdigest()
    assert commit in Path("results/manifest.json").read_text()


def test_shakespeare_keeps_its_spaces(hub):
    rows = ' to b,e\nHAMLET,to be, \nLEAR,"o, no",","\nLEAR,o be ,o\n'
    hub.models["flwrlabs/shakespeare"] = {"all.csv": f"character_id,x,y\nHAMLET,{rows}".encode()}
    data = built("Shakespeare", {"Shakespeare": {"marks": "none"}})
    found = {
        ("".join(data.vocab[i] for i in ids), data.classes[y])
        for part in data.parts.values()
        for ids, y in zip(part.text[0], part.labels, strict=True)
    }
    assert {label for _, label in found} == {"e", " ", ",", "o"}
    assert len(found & {(" to b", "e"), ("to be", " "), ("o, no", ","), ("o be ", "o")}) >= 3
