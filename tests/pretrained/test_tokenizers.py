"""A pretrained tokenizer's own ids and padding, in data.h5 and in every loader."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from torch.utils.data import DataLoader

from fedpipe.errors import FedpipeError
from fedpipe.pretrained.chat import roles_of
from tests.pretrained.support import build, chats, lines, sentences, table, text_table
from tests.pretrained.tiny_models import LIMIT, WORDS


def library(name):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def stored(fed):
    return [ids.tolist() for ids in fed.data.parts["train"].text[0]]


def answers(fed):
    """Return the ids of each span of the assistant, over all dialogues."""
    part = fed.data.parts["train"]
    spans = np.split(part.text[0].values, part.turns.offsets[1:-1])
    speakers = [fed.data.speaker_names[k] for k in part.turns.speakers.values]
    return [ids for ids, speaker in zip(spans, speakers, strict=True) if speaker == "assistant"]


@pytest.mark.parametrize("name", ["bert", "roberta", "gpt"])
@pytest.mark.parametrize("pairs", [False, True])
def test_every_loader_pads_the_librarys_ids_with_its_padding(model, name, pairs):
    dataset, columns, _ = text_table(pairs=pairs, tokenizer=model(name))
    fed, tokenizer = build(dataset), library(model(name))
    if pairs and name == "gpt":  # the library would put nothing between them
        columns = [[tokenizer.eos_token.join(pair) for pair in zip(*columns, strict=True)]]
    expected = tokenizer(*columns, padding=True)
    by_sample = DataLoader(fed.test, 99, collate_fn=lambda rows: fed.test.collate([*rows]))
    batches = [next(iter(fed.eval_loader("test"))), next(iter(by_sample))]
    batches += [fed.gatherer("test", resident=way)(np.arange(45)) for way in (False, True)]
    for (ids, lengths), _ in batches:
        assert ids.T.tolist() == expected["input_ids"]
        assert lengths.tolist() == list(map(sum, expected["attention_mask"]))
    assert (fed.spec.padding_id, fed.spec.num_fields) == (tokenizer.pad_token_id, 1)
    assert fed.spec.vocab_size == len(tokenizer)


def test_the_end_token_stays_between_a_pair_that_is_cut(model):
    rows = [(" ".join(WORDS), "w1 w2 w3", k) for k in range(3)]
    fed, gpt = build(table(rows, tokenizer=model("gpt"), fixed_length=7)), library(model("gpt"))
    first, second = (gpt(text).input_ids for text in rows[0][:2])
    assert stored(fed)[0] == [*first[:3], gpt.eos_token_id, *second[:3]]


@pytest.mark.parametrize("name", ["distilbert/distilbert-base-uncased", "distilbert/distilgpt2"])
def test_real_tokenizers(real, name):
    texts = ["!Naïve CAFÉ, 東京!", "two  spaces", "line\nbreak", "long " * 1100]
    fed = build(table([(text, n % 2) for n, text in enumerate(texts)], tokenizer=real(name)))
    assert stored(fed) == library(name)(texts, truncation=True)["input_ids"]
    assert fed.data.info["texts_cut"] == 2


@pytest.mark.parametrize("keys", [{}, {"fixed_length": 7}, {"fixed_length": 7, "cut": "front"}])
def test_long_pairs_are_cut_as_the_library_cuts_them(model, keys, caplog):
    rows = [(" ".join(WORDS), "w1 w2 w3", 0), ("w1", "w2", 1), ("w3", " ".join(WORDS), 0)]
    fed, tokenizer = build(table(rows, tokenizer=model("bert"), **keys)), library(model("bert"))
    tokenizer.truncation_side = "left" if "cut" in keys else "right"
    length, columns = keys.get("fixed_length", LIMIT), [*map(list, zip(*rows, strict=True))][:2]
    assert stored(fed) == tokenizer(*columns, truncation=True, max_length=length)["input_ids"]
    assert f"4 of 6 texts were cut to {length} tokens" in caplog.text


def test_a_tokenizer_without_a_limit_takes_the_models(model):
    settings = Path(shutil.copytree(model("roberta"), "own"), "tokenizer_config.json")
    settings.write_text(settings.read_text().replace('"model_max_length"', '"other"'))
    fed = build(table([(" ".join(WORDS), 0)] * 3, tokenizer="./own"))
    assert len(stored(fed)[0]) == LIMIT


def test_a_length_beyond_the_models_is_refused(model):
    with pytest.raises(FedpipeError, match=f"at most {LIMIT} tokens"):
        build(text_table(tokenizer=model("bert"), fixed_length=LIMIT + 1)[0])


def test_a_language_models_windows_keep_id_0_apart_from_padding(model):
    texts = ["w0 w0 w1", " ".join(WORDS), "w2 w0 w5"]
    fed, tokenizer = build(lines(texts, tokenizer=model("gpt"))), library(model("gpt"))
    stream = tokenizer(" ".join(f"{text} <end>" for text in texts))["input_ids"]
    assert [token for ids in stored(fed) for token in ids] == stream
    [((words, lengths), targets)] = fed.eval_loader("test", batch_size=2, bptt=99)
    assert words[:, 0].tolist() == stream[:24] and lengths.tolist() == [24, 24]
    assert targets[:, 1].tolist() == [*stream[26:], -100]


def test_only_the_assistants_turns_are_marked(model):
    said = [("system", "w1"), ("user", "w2 assistant"), ("assistant", "w0 w3"), ("user", "w4")]
    dialogue = [{"role": role, "content": text} for role, text in [*said, ("assistant", "user")]]
    fed, tokenizer = build(chats([dialogue] * 3, tokenizer=model("gpt"))), library(model("gpt"))
    assert stored(fed)[0] == tokenizer.apply_chat_template(dialogue)["input_ids"]
    assert [tokenizer.decode(ids) for ids in answers(fed)] == ["w0 w3 <end>", "user <end>"] * 3


def test_a_template_that_treats_the_last_turn_apart(model, tmp_path):
    tokenizer = library(model("gpt"))
    thinking = "{% if loop.last and m.role == 'assistant' %}w39 {% endif %}{{ m.content }}"
    tokenizer.chat_template = tokenizer.chat_template.replace("{{ m.content }}", thinking)
    tokenizer.save_pretrained("thinker")
    fed = build(chats([["w1", "w2 w3", "w4", "w5"]] * 3, tokenizer="./thinker"))
    assert [tokenizer.decode(ids) for ids in answers(fed)][:2] == ["w2 w3 <end>", "w39 w5 <end>"]


def test_a_real_chat_template(real):
    name = real("HuggingFaceTB/SmolLM2-135M-Instruct")
    said = ["Hi there", "Hello!\nHow can I help?", "What is 2+2?", " It's 4 🙂"]
    fed, tokenizer = build(chats([said] * 3, tokenizer=name)), library(name)
    dialogue = [{"role": ["user", "assistant"][n % 2], "content": t} for n, t in enumerate(said)]
    assert stored(fed)[0] == tokenizer.apply_chat_template(dialogue)["input_ids"]
    found = [tokenizer.decode(ids).strip() for ids in answers(fed)[:2]]
    assert found == [f"{text.strip()}<|im_end|>" for text in said[1::2]]


@pytest.mark.parametrize(
    "speakers, roles",
    [
        ("A B A", "user assistant user"),
        ("System Human GPT", "system user assistant"),
        ("user assistant tool assistant", "user assistant tool assistant"),
        ("assistant Ann assistant", "assistant user assistant"),
        ("user wizard", "user assistant"),
    ],
)
def test_speakers_become_roles(speakers, roles):
    assert roles_of(speakers.split()) == roles.split()


def test_dialogues_need_a_chat_template(model):
    with pytest.raises(FedpipeError, match="no chat template"):
        build(chats([sentences(2)[0]] * 3, tokenizer=model("bert")))
