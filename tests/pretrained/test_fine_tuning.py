"""Fine-tuning, against plain loops over transformers, timm and peft."""

import gc
import json
import math
import shutil
import threading
from copy import deepcopy
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import cross_entropy

from fedpipe.errors import FedpipeError
from fedpipe.training import Part, build_model, load_personal_model
from fedpipe.training.models.pretrained import text as text_models
from fedpipe.training.models.pretrained.dropout import ThreadDropout
from fedpipe.training.models.thread_generator import preserve_thread_generator, seed_thread
from tests.pretrained.support import build, chats, lines, sentences, text_table
from tests.pretrained.test_tokenizers import library
from tests.training.support import assert_same_model, assert_same_run, read_record, train

NO_DROPOUT = {"model_args": {"dropout": 0}}


def plain_classifier(name, tokenizer, classes=3):
    from transformers import AutoModelForSequenceClassification

    return AutoModelForSequenceClassification.from_pretrained(
        name, num_labels=classes, pad_token_id=tokenizer.pad_token_id
    )


def with_adapter(base, out="run"):
    from peft import PeftModel

    return PeftModel.from_pretrained(base, f"{out}/adapter").eval()


@torch.no_grad()
def assert_reported(result, scores, targets, tolerance=1e-4):
    last, targets = result.metrics[-1], torch.as_tensor(targets)
    assert cross_entropy(scores, targets).item() == pytest.approx(last["test_loss"], tolerance)
    assert (scores.argmax(1) == targets).double().mean() == pytest.approx(last["test_accuracy"])


@pytest.mark.parametrize(
    "name, pairs, rank, engine",
    [
        ("bert", True, 2, "sequential"),
        ("bert", True, 2, "stacked"),
        ("bert", False, None, "stacked"),
        ("roberta", True, 2, "stacked"),
        ("roberta", False, None, "sequential"),
        ("gpt", False, 2, "stacked"),
    ],
)
def test_a_round_is_the_average_of_plain_steps(model, monkeypatch, name, pairs, rank, engine):
    monkeypatch.setattr(text_models, "_TOKENS_PER_CALL", 4)
    dataset, columns, labels = text_table(44, pairs, tokenizer=model(name))
    fed, tokenizer = build(dataset), library(model(name))
    flags = {"model": model(name), "lora_rank": rank, "engine": engine, **NO_DROPOUT}
    flags |= {"lr": 0.3, "local_steps": 2, "batch_size": 99}
    start = train(fed, **flags, rounds=1).model.model
    result = train(fed, "run", **flags, rounds=2)
    assert read_record(Path("run"))["engine"]["name"] == engine

    mean = {key: 0 * p for key, p in start.named_parameters() if p.requires_grad}
    for rows in fed.split.train:
        local = deepcopy(start)
        batch = tokenizer(*([c[row] for row in rows] for c in columns), padding=True)
        optimizer = torch.optim.SGD(local.parameters(), 0.3)
        for _ in range(2):
            optimizer.zero_grad()
            scores = local(**batch.convert_to_tensors("pt")).logits
            cross_entropy(scores, torch.tensor(labels[rows])).backward()
            optimizer.step()
        for key in mean:
            mean[key] += local.get_parameter(key) * len(rows) / 44
    found = {key: result.model.model.get_parameter(key) for key in mean}
    torch.testing.assert_close(found, mean, atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize(
    "name, flags",
    [
        ("bert", {}),
        ("bert", {"freeze": "*lora_A*", "lora_alpha": 5}),
        ("roberta", {"lora_targets": "all-linear"}),
        ("gpt", {"lora_targets": ["c_attn", "c_fc"]}),
        ("bert", {"dp_clip": 1, "dp_noise": 0.01, "dp_seed": 0}),
        ("bert", {"compress": "topk", "compress_args": {"ratio": 0.5}}),
        ("bert", {"algorithm": "scaffold"}),
        ("bert", {"algorithm": "moon"}),
        ("bert", {"algorithm": "fedex_lora"}),
        ("distilbert/distilbert-base-uncased", {"lr": 0.01, "rounds": 1}),
    ],
)
def test_plain_peft_gives_the_reported_score(model, real, name, flags):
    name = real(name) if "/" in name else model(name)
    dataset, columns, labels = text_table(24, pairs=True, tokenizer=name)
    result = train(build(dataset), "run", model=name, lora_rank=2, **{"lr": 0.5} | flags)
    adapted = with_adapter(plain_classifier(name, tokenizer := library(name)))
    between = "" if tokenizer.num_special_tokens_to_add(pair=True) else tokenizer.eos_token
    firsts = [text + between for text in columns[0]]
    batch = tokenizer(firsts, columns[1], padding=True, return_tensors="pt")
    assert_reported(result, adapted(**batch).logits, labels)
    assert all(p.any() for key, p in adapted.named_parameters() if "lora_B" in key)


@pytest.mark.parametrize("name", ["bert", "gpt"])
def test_fedex_lora_saves_the_mean_of_the_clients_merged_models(model, name):
    dataset, columns, labels = text_table(44, tokenizer=model(name))
    fed, tokenizer = build(dataset), library(model(name))
    flags = {"model": model(name), "lora_rank": 2, "lora_alpha": 6, "algorithm": "fedex_lora"}
    flags |= {"lr": 0.3, "local_steps": 3, "batch_size": 99, **NO_DROPOUT}
    start, mean = train(fed, **flags, rounds=1).model.model, {}
    train(fed, "run", **flags, rounds=2)
    for rows in fed.split.train:
        local = deepcopy(start)
        batch = tokenizer([columns[0][row] for row in rows], padding=True, return_tensors="pt")
        optimizer = torch.optim.SGD(local.parameters(), 0.3)
        for _ in range(3):
            optimizer.zero_grad()
            cross_entropy(local(**batch).logits, torch.tensor(labels[rows])).backward()
            optimizer.step()
        for key, value in local.merge_and_unload().named_parameters():
            mean[key] = mean.get(key, 0) + value.double() * len(rows) / 44
    adapted = with_adapter(base := plain_classifier(model(name), tokenizer))
    files = plain_classifier(model(name), tokenizer).state_dict()
    gains = [
        (weight - files[key.replace(".base_layer", "")]).abs().max()
        for key, weight in base.named_parameters()
        if key.endswith("base_layer.weight")
    ]
    found = dict(adapted.merge_and_unload().double().named_parameters())
    torch.testing.assert_close(found, mean, atol=max(gains).item() / 20, rtol=0)


def test_model_pt_holds_what_is_not_the_bases_and_knows_its_base(model):
    fed = build(text_table(tokenizer=model("roberta"))[0])
    flags = {"model": model("roberta"), "lora_rank": 2, "freeze": "*lora_A*", "lr": 0.5}
    first, result = train(fed, **flags, rounds=1), train(fed, "run", **flags)
    state = torch.load("run/model.pt", weights_only=True)
    assert all("lora_" in key or "modules_to_save" in key for key in state)
    for key in state:
        assert torch.equal(state[key], first.model.state_dict()[key]) == ("lora_A" in key)
    trained = sum(tensor.numel() for key, tensor in state.items() if "lora_A" not in key)
    assert len(torch.load("run/checkpoint.pt")["tensors"]["model/x"]) == trained
    assert result.metrics[0]["bytes_up"] == 3 * 4 * trained

    fresh = build_model(fed.spec, model("roberta"), lora_rank=2)
    fresh.load_state_dict(state)
    [(x, y)] = fed.eval_loader()
    assert_reported(result, fresh.eval()(x), y)
    assert_same_model(train(fed, "run", **flags).model, result.model, 0)

    next(fresh.parameters()).data[5] += 1
    with pytest.raises(FedpipeError, match="another base"):
        fresh.load_state_dict(state)


def test_a_run_resumes_exactly_and_not_on_other_weights(model):
    from safetensors.torch import load_file, save_file

    name = str(shutil.copytree(model("bert"), Path("own").absolute()))
    fed = build(text_table(tokenizer=name)[0])
    flags = {"model": name, "lora_rank": 2, "deterministic": True, "local_opt": "adamw"}
    for out, rounds in (("whole", 3), ("resumed", 1), ("resumed", 3)):
        train(fed, out, **flags, rounds=rounds)
    assert_same_run(Path("resumed"), Path("whole"))
    for file in Path("whole/adapter").iterdir():
        assert file.read_bytes() == Path("resumed/adapter", file.name).read_bytes()
    weights = {key: 2 * tensor for key, tensor in load_file("own/model.safetensors").items()}
    Path("own/model.safetensors").unlink()
    save_file(weights, "own/model.safetensors")
    with pytest.raises(FedpipeError, match="frozen weights have changed"):
        train(fed, "resumed", **flags, rounds=4)


def test_dropout_keeps_the_mean_and_attention_is_torchs():
    attend = torch.nn.functional.scaled_dot_product_attention
    query, key, value = torch.randn(3, 2, 2, 5, 4)
    seen = torch.rand(2, 1, 5, 5) > 0.5
    seen[..., 0] = True
    cases = [{"is_causal": True}, {"attn_mask": seen, "scale": 2}, {"attn_mask": seen.log()}]
    with preserve_thread_generator(), ThreadDropout():
        seed_thread(0)
        dropped = torch.nn.Dropout(0.3)(torch.ones(1_000_001))
        for options in cases:
            exact = attend(query, key, value, **options)
            torch.testing.assert_close(attend(query, key, value, dropout_p=1e-9, **options), exact)
            assert not torch.allclose(attend(query, key, value, dropout_p=0.5, **options), exact)
    assert (dropped == 0).double().mean() == pytest.approx(0.3, abs=2e-3)
    assert dropped.max() == pytest.approx(1 / 0.7, 1e-4)


def test_clients_with_dropout_train_side_by_side_to_the_same_bits(model):
    class Threads(Part):
        def on_finish(self, round, stack):
            names.add(threading.current_thread().name)

    fed, names = build(text_table(tokenizer=model("bert"))[0]), set()
    flags = {"model": model("bert"), "lora_rank": 2, "deterministic": True, "lr": 0.5}
    before, results = torch.get_num_threads(), []
    try:
        for threads, parts in ((1, []), (3, []), (3, [Threads()])):
            torch.set_num_threads(threads)
            results.append(train(fed, **flags, parts=parts))
    finally:
        torch.set_num_threads(before)
    assert len(names) > 1
    for other in results[1:]:
        assert_same_model(other.model, results[0].model, 0)
    without = train(fed, **flags, **NO_DROPOUT).metrics[0]["train_loss"]
    assert without != pytest.approx(results[0].metrics[0]["train_loss"], 1e-3)


def test_personal_adapters(model):
    dataset, [texts], labels = text_table(tokenizer=model("roberta"))
    fed, tokenizer = build(dataset), library(model("roberta"))
    flags = {"model": model("roberta"), "lora_rank": 2, "lr": 0.5, "rounds": 3}
    result = train(fed, "run", **flags, personal=["*lora_B*", "*classifier*"])
    shared = sum(p.numel() for key, p in result.model.named_parameters() if "lora_A" in key)
    assert result.metrics[0]["bytes_up"] == 3 * 4 * shared
    own = load_personal_model("run", build_model(fed.spec, model("roberta"), lora_rank=2), 1)
    assert_same_model(own, result.personal_model(1), 0)
    own.save_adapter("one/adapter")
    rows = fed.split.test[1]
    batch = tokenizer([texts[row] for row in rows], padding=True, return_tensors="pt")
    scores = with_adapter(plain_classifier(model("roberta"), tokenizer), "one")(**batch).logits
    accuracy = (scores.argmax(1).numpy() == labels[rows]).mean()
    assert accuracy == pytest.approx(result.clients[1]["personal_accuracy"])
    assert accuracy != result.clients[1]["test_accuracy"]


def test_the_frozen_base_is_in_memory_once(model):
    class Count(Part):
        def prepare(self, round):
            tensors = (one for one in gc.get_objects() if type(one) is torch.nn.Parameter)
            tables = [tensor.data_ptr() for tensor in tensors if tensor.shape == (44, 16)]
            round.log(objects=len(tables), places=len(set(tables)))

    fed = build(text_table(tokenizer=model("bert"))[0])
    gc.collect()
    [line] = train(fed, model=model("bert"), lora_rank=2, parts=[Count()], rounds=1).metrics
    assert line["objects"] > 1 == line["places"]


@pytest.mark.parametrize("name, engine", [("gpt", "stacked"), ("distilbert/distilgpt2", "auto")])
def test_a_language_models_perplexity_is_the_librarys(model, real, name, engine):
    from transformers import AutoModelForCausalLM

    name, texts = real(name) if "/" in name else model(name), ["! w0 w0", *sentences(5)[0]]
    flags = {"model": name, "lora_rank": 2, "bptt": 7, "engine": engine, **NO_DROPOUT}
    result = train(build(lines(texts, tokenizer=name)), "run", **flags, rounds=1)
    adapted, tokenizer = with_adapter(AutoModelForCausalLM.from_pretrained(name)), library(name)
    end = tokenizer.eos_token_id
    stream = torch.tensor([end, *(n for ids in tokenizer(texts).input_ids for n in (*ids, end))])
    assert 0 in stream
    scores = torch.cat([adapted(window[None]).logits[0] for window in stream[:-1].split(7)])
    assert_reported(result, scores, stream[1:])
    assert result.metrics[-1]["test_samples"] == len(stream) - 1


@pytest.mark.parametrize("engine", ["sequential", "stacked"])
def test_a_chat_model_learns_from_the_answers_alone(model, engine):
    texts, tokenizer = sentences(18, longest=4)[0], library(model("gpt"))
    dialogues = [texts[start : start + 2 + 2 * (start % 4 == 0)] for start in range(0, 18, 2)]
    fed = build(chats(dialogues, tokenizer=model("gpt")))
    flags = {"model": model("gpt"), "engine": engine, "lr": 0.1, **NO_DROPOUT}
    result = train(fed, **flags, rounds=1, cohorts=[[0]])

    from transformers import AutoModelForCausalLM

    def answer_scores(plain, rows):
        scores, targets = [], []
        for row in rows:
            tokens, counted = [], []
            for number, text in enumerate(dialogues[row]):
                role, words = ["user", "assistant"][number % 2], [*text.split(), "<end>"]
                tokens += ["<go>", role, *words]
                counted += [False, False, *[role == "assistant"] * len(words)]
            ids = torch.tensor(tokenizer.convert_tokens_to_ids(tokens))
            scores.append(plain(ids[None, :-1]).logits[0, counted[1:]])
            targets.append(ids[counted])
        return torch.cat(scores), torch.cat(targets)

    plain = AutoModelForCausalLM.from_pretrained(model("gpt"))
    cross_entropy(*answer_scores(plain, fed.split.train[0])).backward()
    torch.optim.SGD(plain.parameters(), 0.1).step()
    assert_same_model(result.model.model, plain)
    assert_reported(result, *answer_scores(plain, range(len(dialogues))))


@pytest.mark.parametrize(
    "name, channels", [("resnet", 3), ("resnet", 1), ("vit", 3), ("clip", 3), ("bgr", 3)]
)
def test_an_image_models_adapter_gives_the_score_under_its_own_transform(model, name, channels):
    import timm
    import transformers

    small = np.random.default_rng(0).integers(60, 200, size=(12, 4, 5, channels), dtype=np.uint8)
    images = [Image.fromarray(one.squeeze()).resize((20, 16)) for one in small]
    pixels, labels = np.stack([np.atleast_3d(image) for image in images]), np.arange(12) % 3
    np.savez("x.npz", x_train=pixels, y_train=labels, x_test=pixels, y_test=labels)
    fed, folder = build({"format": "arrays", "source": "x.npz", "allow_overlap": True}), model(name)
    result = train(fed, "run", model=folder, lora_rank=2, lr=0.1, no_normalize=channels == 1)
    images = [image.convert("RGB") for image in images]
    if name == "resnet":
        base = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=3)
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(base))
        scores = with_adapter(base)(torch.stack(list(map(transform, images))))
    else:
        base = transformers.AutoModelForImageClassification.from_pretrained(
            folder, num_labels=3, ignore_mismatched_sizes=True
        )
        batch = transformers.AutoImageProcessor.from_pretrained(folder)(images, return_tensors="pt")
        scores = with_adapter(base)(**batch).logits
    assert_reported(result, scores, labels, 5e-3)  # a resized pixel may differ by one level
    assert not any("running" in key for key in torch.load("run/model.pt"))


def test_a_whole_image_model_trains_its_statistics_at_another_size(model):
    pixels = np.random.default_rng(0).integers(256, size=(12, 16, 16, 3), dtype=np.uint8)
    np.savez("x.npz", x=pixels, y=np.arange(12) % 3)
    fed = build({"format": "arrays", "source": "x.npz"})
    result = train(fed, "run", model=model("resnet"), model_args={"size": 32}, freeze="*layer1*")
    before, state = build_model(fed.spec, model("resnet")).state_dict(), result.model.state_dict()
    assert {key for key in before if "layer1" not in key} == state.keys()
    assert not torch.equal(before["model.bn1.running_mean"], state["model.bn1.running_mean"])
    assert not Path("run/adapter").exists()


def test_a_vit_takes_another_size_and_no_unknown_preprocessing(model, caplog):
    np.savez("x.npz", x=np.zeros((12, 16, 16, 3), np.uint8), y=np.arange(12) % 2)
    spec = build({"format": "arrays", "source": "x.npz"}).spec
    assert build_model(spec, model("vit"), size=16)(torch.zeros(5, 3, 16, 16)).shape == (5, 2)
    assert "keeps the head" in caplog.text
    settings = Path(shutil.copytree(model("vit"), "raw"), "preprocessor_config.json")
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"do_rescale": False}))
    with pytest.raises(FedpipeError, match="cannot repeat"):
        build_model(spec, "./raw")


def test_built_in_models_take_another_padding_id(model):
    fed = build(text_table(tokenizer=model("roberta"))[0])
    bow = train(fed, lr=0.2, rounds=5).model
    [(batch, _)], alone = fed.eval_loader(), fed.eval_loader(batch_size=1)
    torch.testing.assert_close(bow(batch), torch.cat([bow(x) for x, _ in alone]))


def test_pieces_are_cut_where_they_cost_least():
    def cost(lengths, bounds):
        pieces = pairwise(bounds)
        return sum((b - a) * lengths[b - 1] + text_models._TOKENS_PER_CALL for a, b in pieces)

    for seed in range(20):
        lengths = np.sort(np.random.default_rng(seed).geometric(0.02, 9))
        every = ([0, *cuts, 9] for n in range(9) for cuts in combinations(range(1, 9), n))
        cheapest = min(cost(lengths, bounds) for bounds in every)
        assert cost(lengths, text_models.cheapest_cuts(lengths)) == cheapest


@pytest.mark.parametrize(
    "data, flags, message",
    [
        ("roberta", {"model": "bert"}, "Set `tokenizer: .*bert`"),
        (None, {"model": "bert"}, "Set `tokenizer: .*bert`"),
        ("bert", {"model": "resnet"}, "takes no text"),
        ("bert", {"model": "bert", "lora_rank": 2, "lora_targets": "query,vale"}, "mean 'value'"),
        ("bert", {"model": "bert", "freeze": "lora_A"}, "'lora_A' matches no parameter"),
        ("bert", {"model": "bert", "model_args": {"lora_rank": 2}}, "beside `model_args`"),
        ("bert", {"model": "bert", "lora_alpha": 2}, "no effect without `lora_rank`"),
        ("bert", {"lora_rank": 2}, "no effect without a pretrained `model`"),
        ("bert", {"algorithm": "fed3r"}, "Give the dataset an `encoder`"),
    ],
)
def test_a_run_that_cannot_be_right_writes_nothing(model, data, flags, message):
    fed = build(text_table(tokenizer=data and model(data))[0])
    with pytest.raises(FedpipeError, match=message):
        train(fed, "run", **flags | {key: model(flags[key]) for key in flags.keys() & {"model"}})
    assert not Path("run").exists()


def test_a_language_model_must_be_causal_and_long_enough(model):
    from transformers import BertConfig, BertForMaskedLM

    shutil.copytree(model("bert"), "masked")
    BertForMaskedLM(BertConfig.from_pretrained("masked")).save_pretrained("masked")
    texts = sentences(9)[0]
    with pytest.raises(FedpipeError, match="choose a causal model"):
        train(build(lines(texts, tokenizer="./masked")), model="./masked", bptt=8)
    with pytest.raises(FedpipeError, match="Lower `bptt`"):
        train(build(lines(texts, tokenizer=model("gpt"))), model=model("gpt"))


def test_a_real_chat_model_with_lora(real):
    name = real("HuggingFaceTB/SmolLM2-135M-Instruct")
    fed = build(chats([["What is 2+2?", "Quack."]] * 3, tokenizer=name))
    flags = {"lora_rank": 2, "local_opt": "adamw", "lr": 0.003, "cohorts": [[0]], "rounds": 1}
    [line] = train(fed, "run", model=name, **flags).metrics
    assert line["test_perplexity"] < math.exp(line["train_loss"])
    saved = json.loads(Path("run/adapter/adapter_config.json").read_text())
    assert (saved["base_model_name_or_path"], saved["task_type"]) == (name, "CAUSAL_LM")
    assert saved["revision"] == read_record(Path("run"))["pretrained"]["commit"]
