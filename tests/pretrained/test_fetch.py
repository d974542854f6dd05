"""Getting a model's files, and the message for each way in which that can fail."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import fedpipe
from fedpipe.errors import FedpipeError
from fedpipe.pretrained.fetch import fetch_model, model_for_dataset
from fedpipe.pretrained.names import parse_model_name, receipt_role
from tests.pretrained.hub import serving, use
from tests.pretrained.support import build, config, text_table


@pytest.fixture
def hub(model, monkeypatch, tmp_path):
    files = {path.name: path.read_bytes() for path in Path(model("bert")).iterdir()}
    settings = json.loads(files["config.json"])
    custom = settings | {"model_type": "novel", "auto_map": {"AutoModel": "novel.Model"}}
    pickled = {name: body for name, body in files.items() if name != "model.safetensors"}
    extras = {"pytorch_model.bin": b"-", "onnx/model.safetensors": b"-", "novel.py": b"-"}
    models = {
        "org/plain": files | extras,
        "org/gated": files,
        "org/pickled": pickled | extras,
        "org/custom": files | extras | {"config.json": json.dumps(custom).encode()},
        "org/module": files | {"modules.json": b'[{"path": "", "type": "novel.Module"}]'},
        "org/adapter": {"adapter_config.json": b"{}", "adapter_model.safetensors": b"-"},
    }
    with serving(models) as server:
        use(server, monkeypatch, tmp_path / "cache")
        yield server


def go_away(server):
    server.shutdown()
    server.server_close()


def test_only_what_is_used_is_fetched_and_only_once(hub):
    fetch_model("org/plain", weights=False)
    assert sorted(hub.sent) == ["config.json", "tokenizer.json", "tokenizer_config.json"]
    dataset, *_ = text_table(encoder="org/plain")
    first = build(dataset).data
    assert hub.sent[3:] == ["model.safetensors"]
    receipt = json.loads(Path("results/d/sources/encoder.json").read_text())
    assert receipt["commit"] == first.info["commit"] and sorted(receipt["items"]) == sorted(
        hub.sent
    )
    go_away(hub)
    assert build(dataset, "without-network").data.digest == first.digest
    [split] = fedpipe.build_splits(config(dataset) | {"results": "offline", "offline": True})
    assert fedpipe.load(split).data.digest == first.digest


def test_a_changed_model_is_other_data_and_a_recorded_one_stays(hub):
    dataset, *_ = text_table(encoder="org/plain")
    first = build(dataset).data
    folder = fetch_model("org/plain")
    path = Path("results/d/sources", f"{receipt_role('org/plain')}.json")
    folder.receipt(weights=True).write(path, {"model": "org/plain"})
    hub.models["org/plain"]["config.json"] += b"\n"
    second = build(dataset, "later").data
    assert first.digest != second.digest and first.info["commit"] != second.info["commit"]
    assert build(dataset).data.digest == first.digest
    assert model_for_dataset("org/plain", Path("results/d")) == folder


def test_an_edited_folder_is_noticed(model):
    dataset, *_ = text_table(tokenizer=str(shutil.copytree(model("bert"), "own")))
    before = build(dataset).data.digest
    shutil.copytree(model("roberta"), "own", dirs_exist_ok=True)
    assert build(dataset).data.digest != before


@pytest.mark.parametrize(
    "name, message",
    [
        ("org/unknown", "no such model.*Check the spelling.*hf auth login"),
        ("org/plain@v9", "no such revision"),
        ("org/gated", "gated. Accept its terms at http://127.0.0.1:.*/org/gated"),
        ("org/pickled", "not in safetensors.*save it"),
        ("org/custom", "needs code from its repository.*function of your own"),
        ("org/module", r"needs code from its repository \(novel\.Module\)"),
        ("org/adapter", "It is an adapter"),
        ("./no/such/folder", "is not a folder"),
    ],
)
def test_a_refusal_names_the_remedy_and_fetches_no_weights(hub, name, message):
    with pytest.raises(FedpipeError, match=message):
        build(text_table(encoder=name)[0])
    assert [path.name for path in Path("results/d").rglob("*.*")] == ["data.json"]
    assert all(file.endswith(".json") for file in hub.sent)


@pytest.mark.parametrize("offline, cause", [(False, "cannot be reached"), (True, "`offline` is")])
@pytest.mark.parametrize("has_tokenizer", [False, True])
def test_without_a_network(hub, monkeypatch, offline, cause, has_tokenizer):
    monkeypatch.setattr("time.sleep", lambda _: None)  # between the library's retries
    if has_tokenizer:
        fetch_model("org/plain", weights=False)
    go_away(hub)
    with pytest.raises(FedpipeError, match=f"{cause}.*hf download org/plain"):
        fetch_model("org/plain", offline=offline)


def test_damaged_weights(model):
    shutil.copytree(model("bert"), "own")
    Path("own/model.safetensors").write_bytes(b"version https://git-lfs")
    with pytest.raises(FedpipeError, match=r"cannot load \./own as an encoder.*are whole"):
        build(text_table(encoder="./own")[0])


def test_a_missing_library_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(FedpipeError, match=r"pip install 'fedpipe\[pretrained\]'"):
        fetch_model("org/plain")


@pytest.mark.parametrize(
    "typed, name",
    [
        (" org/name ", "org/name"),
        ("org/name/", "org/name"),
        ("https://huggingface.co/org/name", "org/name"),
        ("huggingface.co/org/name/tree/main", "org/name"),
        ("https://huggingface.co/org/name/tree/v2", "org/name@v2"),
        ("hf-hub:timm/name", "timm/name"),
        ("org/name@refs/pr/1", "org/name@refs/pr/1"),
        ("folder/", "./folder"),
    ],
)
def test_names_as_they_are_typed(typed, name):
    assert parse_model_name(typed) == name
