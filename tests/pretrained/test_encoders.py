"""Frozen encoders, against each library's own output."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

import fedpipe
from fedpipe.errors import FedpipeError
from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.planner import plan_jobs
from fedpipe.pretrained.encoders import inputs
from fedpipe.report.inspect import describe
from fedpipe.report.verify import verify
from tests.pretrained.support import build, config, photos, sentences, table, text_table
from tests.pretrained.tiny_models import LIMIT, WORDS

ODD_TEXTS = ["Naïve CAFÉ, 東京!", "  two  spaces ", "line\nbreak", "The Same", "the same"]
OWN = """
import numpy as np
from pathlib import Path

def encode(batch):
    if Path("fail").exists() and any(text.count("w") == 1 for text in batch):
        raise RuntimeError("interrupted")
    with open("seen.txt", "a") as seen:
        print(*batch, sep="\\n", file=seen)
    return [[len(text), text.count("1")] for text in batch]

def colours(batch):
    return [[*image.size, *np.asarray(image).mean((0, 1))] for image in batch]

flat = lambda batch: np.zeros(len(batch))
ragged = lambda batch: np.zeros((len(batch), len(batch[0].split())))
broken = lambda batch: np.full((len(batch), 2), np.nan)
"""


def features(fed, part="train"):
    return fed.data.parts[part].features


def own_encoder(function="encode"):
    Path("own.py").write_text(OWN)
    return f"own:{function}"


def seen():
    found = Path("seen.txt").read_text().splitlines() if Path("seen.txt").exists() else []
    Path("seen.txt").unlink(missing_ok=True)
    return found


def sentence_vectors(name, texts):
    from sentence_transformers import SentenceTransformer

    library = SentenceTransformer(name, device="cpu")
    library.tokenizer.pad_token = library.tokenizer.pad_token or library.tokenizer.eos_token
    return library.encode(texts)


@torch.no_grad()
def image_vectors(name, images):
    import timm
    import transformers

    if "resnet" in name:
        source = f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}"
        model = timm.create_model(source, pretrained=True, num_classes=0).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return model(torch.stack(list(map(transform, images))))
    batch = transformers.AutoImageProcessor.from_pretrained(name)(images, return_tensors="pt")
    return transformers.AutoModel.from_pretrained(name)(**batch).last_hidden_state[:, 0]


@pytest.mark.parametrize("name", ["sentence", "bert", "roberta", "gpt"])
def test_texts_get_the_librarys_vectors_and_cut_ones_are_counted(model, name, caplog):
    texts, labels = sentences(30)
    texts[3] = texts[4] = " ".join(WORDS)
    fed = build(table(list(zip(texts, labels, strict=True)), encoder=model(name)))
    np.testing.assert_allclose(features(fed), sentence_vectors(model(name), texts), atol=2e-5)
    assert fed.data.info["texts_cut"] == 4 and f"4 of 60 texts were cut to {LIMIT}" in caplog.text


@pytest.mark.parametrize(
    "name", ["sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilbert-base-uncased"]
)
def test_real_text_encoders(real, name):
    texts = [*ODD_TEXTS, "a very long text " * 140]
    fed = build(table([(text, n % 2) for n, text in enumerate(texts)], encoder=real(name)))
    np.testing.assert_allclose(features(fed), sentence_vectors(name, texts), atol=2e-5)
    assert fed.data.info["texts_cut"] == 2
    assert f"{name}@{fed.data.info['commit']}" in describe(fed.data.path)


@pytest.mark.parametrize(
    "name", ["resnet", "vit", "timm/resnet18.a1_in1k", "facebook/dinov2-small"]
)
def test_image_files_are_encoded_from_their_own_pixels(model, real, name):
    name = real(name) if "/" in name else model(name)
    dataset, files = photos()
    fed = build({"base": "plain", "encoder": name}, plain=dataset)
    expected = image_vectors(name, [Image.open(file).convert("RGB") for file in files])
    np.testing.assert_allclose(features(fed), expected, atol=2e-4)
    assert fed.data.info["dropped"] == {"unreadable image": 2}


@pytest.mark.parametrize("channels", [1, 3])
def test_stored_images_are_encoded_like_pillows(model, channels):
    pixels = np.random.default_rng(0).integers(256, size=(9, 20, 28, channels), dtype=np.uint8)
    pixels[5] = pixels[0]
    np.savez("x.npz", x_train=pixels, y_train=np.arange(9) % 3, x_test=pixels, y_test=[0] * 9)
    fed = build({"format": "arrays", "source": "x.npz", "encoder": model("resnet")})
    images = [Image.fromarray(one.squeeze()).convert("RGB") for one in pixels]
    np.testing.assert_allclose(features(fed), image_vectors(model("resnet"), images), atol=1e-4)


@torch.no_grad()
def test_clip_gives_its_image_features_and_mae_sees_every_patch(model):
    from transformers import AutoImageProcessor, AutoModel

    dataset, files = photos()
    images = [Image.open(file).convert("RGB") for file in files]
    for name, options in (("clip", {}), ("mae", {"mask_ratio": 0.0})):
        batch = AutoImageProcessor.from_pretrained(model(name))(images, return_tensors="pt")
        plain = AutoModel.from_pretrained(model(name), **options)
        if name == "clip":
            expected = plain.get_image_features(**batch).pooler_output
        else:
            expected = plain(**batch).last_hidden_state[:, 0]
        found = features(build(dataset | {"encoder": model(name)}))
        np.testing.assert_allclose(found, expected, atol=2e-4)


def test_weights_under_other_names_are_refused(model):
    from safetensors.torch import load_file, save_file

    weights = load_file(f"{model('bert')}/model.safetensors")
    shutil.copytree(model("bert"), "own")
    save_file({f"module.{key}": value for key, value in weights.items()}, "own/model.safetensors")
    with pytest.raises(FedpipeError, match="would be partly random"):
        build(text_table(encoder="./own")[0])


def test_bf16_is_close_and_another_recipe(model):
    dataset, *_ = text_table(encoder=model("roberta"))
    exact, rough = build(dataset), build(dataset | {"encoder_precision": "bf16"}, "other")
    cosines = torch.cosine_similarity(*(torch.tensor(features(fed)) for fed in (exact, rough)))
    assert cosines.min() > 0.99 and not np.array_equal(features(exact), features(rough))
    assert exact.data.digest != rough.data.digest


def test_a_pair_is_two_vectors_and_each_distinct_text_is_encoded_once():
    dataset, (firsts, seconds), _ = text_table(pairs=True, encoder=own_encoder())
    fed = build(dataset)
    rows = [
        [len(a), a.count("1"), len(b), b.count("1")] for a, b in zip(firsts, seconds, strict=True)
    ]
    assert features(fed).tolist() == features(fed, "test").tolist() == rows
    assert sorted(seen()) == sorted(set(firsts))
    assert (fed.spec.shape, fed.spec.num_fields) == ((4,), 2)


def test_a_users_function_gets_whole_images():
    dataset, files = photos(encoder=own_encoder("colours"))
    assert features(build(dataset))[:, :2].tolist() == [[*Image.open(f).size] for f in files]


def test_the_rows_and_clients_are_those_of_the_base():
    texts, labels = sentences(80)
    rows = "".join(f"{t.upper()},{y},u{len(t) % 5}\n" for t, y in zip(texts, labels, strict=True))
    Path("all.csv").write_text(f"text,label,who\n{rows}")
    Path("vectors.txt").write_text("".join(f"{word} 1 2\n" for word in WORDS))
    base = {"format": "table", "source": "all.csv", "text": "text", "label": "label", "user": "who"}
    base |= {"lowercase": True, "vectors": "vectors.txt", "max_length": 6}
    words, encoded = build(base, "words"), build({"base": "b", "encoder": own_encoder()}, b=base)
    assert encoded.data.info["dropped"] == words.data.info["dropped"] != {}
    for name, part in words.data.parts.items():
        assert np.array_equal(part.labels, encoded.data.parts[name].labels)
        assert np.array_equal(part.users, encoded.data.parts[name].users)
    assert np.array_equal(words.split.train.values, encoded.split.train.values)
    assert set(seen()) <= {text.upper() for text in texts}


@pytest.mark.parametrize("key", ["encoder", "tokenizer"])
def test_a_variant_of_snli_fetches_no_glove(key):
    jobs = plan_jobs(check_config(config({"base": "SNLI", key: "some/model"})))
    assert {job.output.stem for job in jobs.values() if job.stage == "download"} == {"data", key}


def test_neither_shards_nor_threads_nor_folders_change_a_bit(model, monkeypatch):
    monkeypatch.setattr(inputs, "_BATCH_TOKENS", 40)
    dataset, *_ = text_table(120, encoder=model("bert"), resources={"threads": 1})
    one = build(dataset).data
    moved = {"encoder": str(shutil.copytree(model("bert"), "./moved")), "resources": {"threads": 2}}
    for shards in (3, 50):
        many = build(dataset | moved | {"encoder_shards": shards}, f"in{shards}").data
        assert (many.content_digest, many.digest) == (one.content_digest, one.digest)
        assert not [*many.path.parent.glob("encoder/shard*")]


def test_a_failure_loses_only_its_shard_and_a_finished_dataset_needs_none():
    dataset, [texts], _ = text_table(encoder=own_encoder(), encoder_shards=2)
    Path("fail").touch()
    with pytest.raises(FedpipeError, match=r"own:encode failed .*interrupted.* at .*own\.py:7"):
        build(dataset)
    assert not Path("results/d/data.h5").exists()
    [kept] = Path("results/d/encoder").glob("shard*")
    done = len(h5py.File(kept)["inputs"])
    Path("fail").unlink()
    seen()
    assert features(build(dataset))[:, 0].tolist() == [len(text) for text in texts]
    assert len(seen()) == len(set(texts)) - done
    build(dataset | {"encoder_shards": 5})
    assert seen() == []


def test_an_edited_function_or_row_is_another_recipe():
    dataset, *_ = text_table(encoder=own_encoder())
    first = build(dataset).data.digest
    Path("own.py").write_text(OWN.replace('count("1")', 'count("2")'))
    second = build(dataset).data.digest
    Path("test.csv").write_text(Path("test.csv").read_text().replace("w1 ", "w2 "))
    assert len({first, second, build(dataset).data.digest}) == 3


def test_other_floats_are_the_same_data_but_altered_ones_are_damage(monkeypatch):
    Path("noisy.py").write_text(
        "import os\nencode = lambda batch: [[len(t) + float(os.environ['NOISE'])] for t in batch]"
    )
    dataset, feds = text_table(encoder="noisy:encode")[0], []
    for noise in ("0", "1e-5"):
        monkeypatch.setenv("NOISE", noise)
        feds.append(build(dataset, noise))
    assert len({fed.data.content_digest for fed in feds}) == 2
    assert len({(fed.data.digest, fed.split.digest) for fed in feds}) == 1
    assert verify(Path("0")).errors == []
    with h5py.File(feds[0].data.path, "r+") as file:
        assert file.attrs["format_version"] == 2
        file["train/features"][0, 0] += 1
    assert "damaged" in verify(Path("0")).errors[0]


@pytest.mark.parametrize(
    "function, message",
    [("flat", r"not the shape \(\d+,\)"), ("ragged", "Pool each input"), ("broken", "NaN")],
)
def test_a_users_function_must_give_a_vector_for_each_input(function, message):
    with pytest.raises(FedpipeError, match=message):
        build(text_table(encoder=own_encoder(function))[0])
    assert [path.name for path in Path("results/d").rglob("*.h5")] == ["inputs.h5"]


def test_an_encoder_for_another_kind_of_data_is_refused(model):
    with pytest.raises(FedpipeError, match="takes no text"):
        build(text_table(encoder=model("resnet"))[0])
    with pytest.raises(FedpipeError, match="takes no images"):
        build(photos(encoder=model("bert"))[0])
    with pytest.raises(FedpipeError, match="these rows are numbers"):
        build(table([(1, 0), (2, 1)], encoder=model("bert"), text=None, features="a"))


@pytest.mark.parametrize(
    "dataset, message",
    [
        ({"base": "SNLI", "encoder": "a/b", "vectors": "glove.6B.50d"}, "`vectors` does not apply"),
        ({"base": "SNLI", "encoder": "a/b", "tokenizer": "a/b"}, "`tokenizer` does not apply"),
        ({"base": "SNLI", "tokenizer": "a/b", "lowercase": True}, "`lowercase` does not apply"),
        ({"base": "SNLI", "encoder_shards": 2}, "no effect without `encoder`"),
        ({"base": "SNLI", "encoder": "distilgpt2"}, "as org/name"),
        ({"format": "lines", "source": "x", "encoder": "a/b"}, "set `tokenizer` instead"),
        ({"format": "lines", "source": "x", "tokenizer": "a/b", "fixed_length": 8}, "`bptt`"),
    ],
)
def test_keys_without_effect_are_refused(dataset, message):
    with pytest.raises(FedpipeError, match=message):
        fedpipe.build_splits(config(dataset))
