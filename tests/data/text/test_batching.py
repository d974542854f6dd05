import json
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, TensorDataset

import fedpipe
from fedpipe import FedpipeError, MultiClientLoader
from fedpipe.pipeline.local import build_splits
from fedpipe.text import Vocab
from tests.data.corpora import CORPORA
from tests.data.support import assert_same
from tests.samples import sample


def sentences(batches):
    found = Counter()
    for (ids, lengths), _ in batches:
        found.update(tuple(row[:n]) for row, n in zip(ids.T.tolist(), lengths, strict=True))
    return found


def client_loader(fed, clients, *arguments, round=0, **options):
    loader = fed.train_loader(*arguments, **options)
    loader.set_clients(clients, round=round)
    return loader


@pytest.mark.parametrize("name", CORPORA)
def test_datasets_and_loaders_agree_on_every_corpus(corpus, name):
    fed = corpus(name)
    expected = list(fed.eval_loader("train", 16, client=1))[:3]
    for dataset in fed.client(1), ConcatDataset([fed.client(1)]):
        plain = iter(DataLoader(dataset, 16, collate_fn=fed.collate))
        assert_same([next(plain) for _ in expected], expected)
    assert len(client_loader(fed, [1], 16)) == -(-len(fed.client(1)) // 16)
    assert (fed.spec.task == "classification") == bool(fed.spec.num_classes)


def test_snli_in_buckets_of_64_has_under_16_percent_padding(corpus):
    def padding(**options):
        batches = [
            x for x, _ in client_loader(corpus("snli", marks="both"), range(4), 64, **options)
        ]
        tokens = sum(int(n.sum()) for _, lengths in batches for n in lengths)
        return 1 - tokens / sum(field.numel() for ids, _ in batches for field in ids)

    assert padding(bucket=True) < 0.16 and padding() > 0.45


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 4, "bucket": True},
        {"max_tokens": 200},
        {"max_tokens": 20, "bucket": True},
        {"batch_size": 9, "max_tokens": 100, "bucket": True, "longest_first": True},
    ],
)
def test_a_pass_has_each_row_once_within_the_limits(corpus, options):
    fed = corpus("trec")
    loader = client_loader(fed, [2], **options)
    first, second = list(loader), list(loader)
    assert sentences(first) == sentences(second) == sentences(fed.eval_loader("train", client=2))
    assert [len(x[0]) for x, _ in first] != [len(x[0]) for x, _ in second]
    for (ids, lengths), y in first:
        assert 1 <= len(y) <= options.get("batch_size", 200)
        assert ids.numel() <= options.get("max_tokens", 999) or len(y) == 1
        if "longest_first" in options:
            assert (lengths.diff() <= 0).all()


def test_buckets_are_sorted_within_pools_of_100_batches(corpus, monkeypatch):
    monkeypatch.setattr(
        "fedpipe.data.sampling.buckets.seeded_rng", lambda *_: np.random.RandomState(0)
    )
    fed = corpus("trec")
    lengths = fed.data.parts["train"].text[0].sizes[fed.split.train[0]]
    shuffled = torch.from_numpy(np.random.RandomState(0).permutation(lengths))
    pools = (pool.sort().values for pool in shuffled.split(400))
    expected = [batch.tolist() for pool in pools for batch in pool.split(4)]
    found = [x[1].tolist() for x, _ in client_loader(fed, [0], 4, bucket=True)]
    assert sorted(found) == sorted(expected) and found != expected


def test_max_tokens_counts_both_fields_and_the_next_pair_would_not_fit(corpus):
    batches = [x for x, _ in corpus("multi30k").eval_loader("test", max_tokens=700)]
    for ((de, en), _), (_, (next_de, next_en)) in pairwise(batches):
        fuller = max(len(de), next_de[0]) + max(len(en), next_en[0])
        assert de.numel() + en.numel() <= 700 < fuller * (de.shape[1] + 1)


def test_each_field_is_looked_up_in_its_own_vectors(corpus, tmp_path):
    (tmp_path / "v.txt").write_text("ein 1 2\na 3 4\nin 5 6\nman 7 8\n")
    fed = corpus("multi30k", vectors=str(tmp_path / "v.txt"), lowercase=True, unknown_words="drop")
    (vectors, _), _ = next(iter(fed.eval_loader("test", batch_first=True)))
    (ids, _), _ = next(iter(fed.eval_loader("test", batch_first=True, ids=True)))
    for field in 0, 1:
        assert_same(
            vectors[field], torch.from_numpy(Vocab.load(fed.data.path, field).vectors)[ids[field]]
        )


def test_the_letters_a_to_k_in_two_columns(tmp_path):
    (tmp_path / "train.txt").write_text("a b c d e f g h i j")
    (tmp_path / "test.txt").write_text("a")
    source = {part: str(tmp_path / f"{part}.txt") for part in ("train", "test")}
    config = {
        "results": str(tmp_path),
        "downloads": str(tmp_path),
        "datasets": {"letters": {"format": "stream", "source": source}},
        "experiments": [{"dataset": "letters", "partition": "iid", "clients": 1}],
    }
    fed = fedpipe.load(*build_splits(config))
    letters = np.array([{"</s>": "k", "<pad>": "_"}.get(word, word) for word in fed.data.vocab])

    def columns(ids):
        return ["".join(column) for column in letters[ids.T]]

    found = [
        (columns(x), n.tolist(), columns(y)) for (x, n), y in client_loader(fed, [0], 2, bptt=3)
    ]
    assert found == [(["abc", "ghi"], [3, 3], ["bcd", "hij"]), (["de", "jk"], [2, 2], ["ef", "k_"])]
    assert list(fed.eval_loader("test", 2, bptt=3)) == list(fed.eval_loader("val", bptt=3)) == []


def test_a_clients_stream_is_its_lines_in_the_files_order(corpus):
    fed = corpus("ptb")
    lines = sample("text/ptb/ptb.valid.txt").read_text().splitlines()
    words = [w for row in sorted(fed.split.train[3]) for w in [*lines[row].split(), "</s>"]]
    targets = torch.cat([y for _, y in client_loader(fed, [3], 1, bptt=500)]).flatten()
    assert [fed.data.vocab[token] for token in targets.tolist()] == words[1:]


def test_ranks_shard_the_windows_of_one_stream(corpus):
    fed = corpus("ptb")
    ranks = [fed.eval_loader("test", 50, rank, 3, bptt=35) for rank in range(3)]
    assert_same([b for rank in ranks for b in rank], list(fed.eval_loader("test", 50, bptt=35)))
    assert [len(rank) for rank in ranks] == [len(list(rank)) for rank in ranks]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("color", {"batch_size": 8}),
        ("trec", {"max_tokens": 3000, "bucket": True}),
        ("ptb", {"batch_size": 40, "bptt": 150}),
        ("dailydialog", {"batch_size": 300, "bucket": True, "max_context": 2}),
        ("tensor_dataset", {"batch_size": 4}),
    ],
)
@pytest.mark.parametrize("consumed", [0, 2, 7])
def test_a_loader_resumes_exactly(tiny, corpus, name, options, consumed):
    def make():
        if name == "tensor_dataset":
            return MultiClientLoader(TensorDataset(torch.arange(30)), [[], range(26)], **options)
        return (tiny if name == "color" else corpus)(name).train_loader(**options)

    def next_batches(loader):
        batches = [loader.next() for _ in range(8)]
        loader.set_clients([1])
        return [*batches, loader.next()]

    first, second, third = make(), make(), make()
    first.set_clients([1])
    for _ in range(consumed):
        first.next()
    state = json.loads(json.dumps(first.state_dict()))
    second.load_state_dict(state)
    third.load_state_dict(state)
    expected = next_batches(first)
    assert_same(next_batches(second), expected)
    rest = list(third)
    assert len(rest) == len(third) - consumed % len(third)
    assert_same(rest, expected[: len(rest)])


def test_a_state_from_other_settings_is_refused(tiny):
    fed = tiny("ids")
    state = client_loader(fed, [0], 8).state_dict()
    for options, named in ({"batch_size": 9}, "batch_size"), ({"batch_size": 8, "seed": 1}, "seed"):
        with pytest.raises(FedpipeError, match=f"saved with `{named}`"):
            fed.train_loader(**options).load_state_dict(state)
    with pytest.raises(FedpipeError, match="`position` must be 0 to 5"):
        fed.train_loader(8).load_state_dict(state | {"position": [[0], 0, 0, 6]})


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("images", {"bucket": True}, "`bucket` does not apply to images"),
        ("ids", {"bptt": 5}, "`bptt` does not apply to classification data"),
        ("ids", {"bptt": 5, "bucket": True}, "`bucket` does not apply to BPTT"),
        ("ids", {"max_context": 2}, "`max_context` does not apply"),
        ("ids", {"characters": True}, "Set `characters: true`"),
        ("ids", {"word_marks": True}, "add `characters=True`"),
        ("ids", {"max_tokens": 0}, "`max_tokens` must be"),
        ("ids", {"buckets": True}, "Did you mean 'bucket'"),
    ],
)
def test_a_keyword_that_cannot_apply_is_named(tiny, kind, options, message):
    for make in tiny(kind).train_loader, tiny(kind).eval_loader:
        with pytest.raises(FedpipeError, match=message):
            make(**options)
