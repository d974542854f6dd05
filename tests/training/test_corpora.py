"""Training on the real text corpora."""

import json
import math
from functools import cache

import numpy as np
import pytest
import torch

import fedpipe
from fedpipe import FedpipeError
from fedpipe.train import main
from fedpipe.training import build_model, run
from tests.data.corpora import corpus_split
from tests.samples import sample

pytestmark = pytest.mark.slow

SMALL = {"hidden": 24, "embed_dim": 24}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return cache(lambda name, **keys: corpus_split(tmp_path_factory.mktemp(name), name, **keys))


@pytest.fixture(scope="module")
def ptb(corpus):
    return corpus("ptb", max_size=300, val_ratio=0.1)


def stream(name, vocab, rows=None):
    lines = sample(f"text/ptb/ptb.{name}.txt").read_text().splitlines()
    chosen = lines if rows is None else [lines[row] for row in sorted(rows)]
    return torch.tensor([vocab.stoi[word] for line in chosen for word in [*line.split(), "</s>"]])


def summed_loss(model, tokens, end, length):
    """One window at a time, without padding."""
    inputs = torch.cat([torch.tensor([end]), tokens[:-1]])
    return sum(
        torch.nn.functional.cross_entropy(model((x[:, None], None))[:, 0], y, reduction="sum")
        for x, y in zip(inputs.split(length), tokens.split(length), strict=True)
    )


def test_train_py_reports_the_perplexity_of_its_model_on_ptb(ptb, tmp_path):
    flags = "--rounds 6 --eval-every 6 --batch-size 8 --bptt 50 --model-args hidden=24,embed_dim=24"
    assert not main(["--split", str(ptb), "--out", str(tmp_path), *flags.split()])
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])

    fed = fedpipe.load(ptb)
    vocab, model = fedpipe.text.Vocab.load(fed.data.path), build_model(fed.spec, "lstm-lm", **SMALL)
    model.load_state_dict(torch.load(tmp_path / "model.pt"))
    parts = {"val": stream("valid", vocab, fed.split.val), "test": stream("test", vocab)}
    for part, tokens in parts.items():
        with torch.no_grad():
            loss = summed_loss(model, tokens, vocab.stoi["</s>"], 50) / len(tokens)
        assert last[f"{part}_perplexity"] == pytest.approx(math.exp(loss), rel=1e-4)
        assert last[f"{part}_samples"] == len(tokens)
    # No model that ignores the context can beat the test words' own frequencies.
    shares = np.unique(parts["test"], return_counts=True)[1] / len(parts["test"])
    assert last["test_perplexity"] < math.exp(-(shares * np.log(shares)).sum())


class Bigram(torch.nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.table = torch.nn.Parameter(torch.zeros(spec.vocab_size, spec.vocab_size))

    def forward(self, x):
        return torch.nn.functional.embedding(x[0], self.table)


@pytest.mark.parametrize("engine", ["sequential", "stacked"])
def test_a_full_batch_step_descends_the_mean_loss_of_each_clients_own_tokens(ptb, engine):
    fed = fedpipe.load(ptb)
    flags = {"batch_size": 999, "lr": 1, "weighting": "uniform", "progress": False}
    found = run(fed, model=Bigram, cohorts=[[1, 3]], engine=engine, **flags).model.table

    vocab, model = fedpipe.text.Vocab.load(fed.data.path), Bigram(fed.spec)
    for client in 1, 3:
        tokens = stream("valid", vocab, fed.split.train[client])
        (summed_loss(model, tokens, vocab.stoi["</s>"], 9999) / len(tokens) / 2).backward()
    torch.testing.assert_close(found, -model.table.grad)


def test_a_loss_that_ignores_padding_trains_as_the_built_in_one(ptb):
    flags = {"model": Bigram, "rounds": 1, "batch_size": 999, "progress": False}
    own = run(ptb, loss=torch.nn.CrossEntropyLoss(ignore_index=0), **flags)
    torch.testing.assert_close(own.model.table, run(ptb, **flags).model.table)


def test_the_start_mark_is_no_target(corpus):
    split = corpus("ptb", max_size=30, format="lines")
    (last,) = run(split, model=Bigram, rounds=1, local_steps=1, progress=False).metrics
    lines = sample("text/ptb/ptb.test.txt").read_text().splitlines()
    assert last["test_samples"] == sum(len(line.split()) + 1 for line in lines)


@pytest.mark.parametrize("name", ["mr", "sst", "trec"])
def test_classifiers_beat_the_commonest_label(corpus, name):
    fed = fedpipe.load(corpus(name, lowercase=True, min_freq=2))
    last = run(fed, rounds=8, eval_every=8, progress=False).metrics[-1]
    chance = np.bincount(fed.test.targets).max() / len(fed.test)
    deviation = math.sqrt(chance * (1 - chance) / len(fed.test))
    assert last["test_accuracy"] > chance + 3 * deviation


def test_a_model_or_flag_for_another_task_is_named(ptb, corpus):
    trec = corpus("trec", lowercase=True, min_freq=2)
    for split, flags, message in [
        (ptb, {"model": "bow"}, "for the task classification"),
        (trec, {"model": "lstm-lm"}, "for the task language_model"),
        (trec, {"bptt": 20}, "`bptt`"),
        (corpus("multi30k"), {}, "translation data"),
    ]:
        with pytest.raises(FedpipeError, match=message):
            run(split, progress=False, **flags)
