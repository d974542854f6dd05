"""Unshuffled batches of the real corpora equal those of torchtext 0.6.0, which reads the files."""

import pytest

from tests.data.support import assert_same
from tests.samples import sample

data = pytest.importorskip("torchtext.data")
datasets = pytest.importorskip("torchtext.datasets")

MARKS = {
    "none": {},
    "end": {"eos_token": "</s>"},
    "both": {"init_token": "<s>", "eos_token": "</s>"},
}


def build_field_vocab(field, *sources):
    """Build torchtext's vocabulary, with `<pad>` first as in fedpipe's."""
    field.build_vocab(*sources)
    specials = ["<pad>", "<unk>", *filter(None, [field.init_token, field.eos_token])]
    field.vocab = type(field.vocab)(field.vocab.freqs, specials=specials)


def trec(field):
    parts = []
    for name in "train_5500.label", "TREC_10.label":
        lines = sample(f"text/trec/{name}").read_text("utf-8", "replace").splitlines()
        fields = [("text", field)]
        examples = [data.Example.fromlist([line.partition(" ")[2]], fields) for line in lines]
        parts.append(data.Dataset(examples, fields))
    return parts


def by_length(example):
    return len(example.text)


@pytest.mark.parametrize("marks", MARKS)
@pytest.mark.parametrize("form", [{}, {"pad_first": True}, {"batch_first": True}])
@pytest.mark.parametrize("fixed", [{}, {"fixed_length": 9}, {"fixed_length": 24, "cut": "front"}])
def test_padding(corpus, marks, form, fixed):
    theirs = {"fix_length": fixed.get("fixed_length"), "truncate_first": "cut" in fixed}
    field = data.Field(include_lengths=True, **MARKS[marks], **form, **theirs)
    train, test = trec(field)
    build_field_vocab(field, train)
    expected = [batch.text for batch in data.Iterator(test, 64, train=False, sort=False)]
    loader = corpus("trec", marks=marks, **fixed).eval_loader("test", 64, **form)
    assert_same([x for x, _ in loader], expected)


@pytest.mark.parametrize("bucket", [False, True])
@pytest.mark.parametrize("longest_first", [False, True])
@pytest.mark.parametrize("budget", [None, 300])
def test_buckets_and_budgets(corpus, bucket, longest_first, budget):
    field = data.Field(include_lengths=True)
    train, test = trec(field)
    build_field_vocab(field, train)
    longest = 0

    def tokens(example, count, _):
        nonlocal longest
        longest = max(len(example.text), longest if count > 1 else 0)
        return count * longest

    order = {"sort": bucket, "sort_key": by_length, "sort_within_batch": longest_first}
    limit = {"batch_size": budget, "batch_size_fn": tokens} if budget else {"batch_size": 32}
    expected = [batch.text for batch in data.Iterator(test, train=False, **order, **limit)]
    loader = corpus("trec", marks="none").eval_loader(
        "test",
        None if budget else 32,
        bucket=bucket,
        longest_first=longest_first,
        max_tokens=budget,
    )
    assert_same([x for x, _ in loader], expected)


def test_translation_buckets(corpus):
    fields = [data.Field(include_lengths=True, **MARKS["both"]) for _ in range(2)]
    train, test = (
        datasets.TranslationDataset(str(sample("text/multi30k") / name), (".de", ".en"), fields)
        for name in ("val", "test_2016_flickr")
    )
    for field in fields:
        build_field_vocab(field, train)
    theirs = data.BucketIterator(test, 32, train=False, sort_within_batch=False)
    expected = [(tuple(zip(batch.src, batch.trg, strict=True)), None) for batch in theirs]
    assert_same(list(corpus("multi30k").eval_loader("test", 32, bucket=True)), expected)


@pytest.mark.parametrize(("columns", "length", "batch_first"), [(20, 35, False), (7, 64, True)])
def test_bptt_windows(corpus, columns, length, batch_first):
    field = data.Field(batch_first=batch_first)
    streams = [
        datasets.LanguageModelingDataset(str(sample(f"text/ptb/ptb.{name}.txt")), field)
        for name in ("valid", "test")
    ]
    field.build_vocab(streams[0])
    field.vocab = type(field.vocab)(field.vocab.freqs, specials=["<pad>", "<unk>", "<eos>"])
    fed, options = corpus("ptb"), {"bptt": length, "batch_first": batch_first}
    train = fed.train_loader(columns, **options)
    train.set_clients(range(4))
    for ours, stream in zip(
        (train, fed.eval_loader("test", columns, **options)), streams, strict=True
    ):
        expected = [(b.text, b.target) for b in data.BPTTIterator(stream, columns, length)]
        assert_same([(x, y) for (x, _), y in ours], expected)


@pytest.mark.parametrize("marks", ["none", "both"])
@pytest.mark.parametrize("word_marks", [False, True])
@pytest.mark.parametrize("pad_first", [False, True])
def test_characters_within_words(corpus, marks, word_marks, pad_first):
    ends = {"init_token": "<w>", "eos_token": "</w>"} if word_marks else {}
    letters = data.Field(tokenize=list, **ends)
    field = data.NestedField(letters, include_lengths=True, pad_first=pad_first, **MARKS[marks])
    train, test = trec(field)
    field.build_vocab(train)
    specials = ["<pad>", "<unk>", "<w>", "</w>", "<s>", "</s>"]
    field.vocab = letters.vocab = type(field.vocab)(letters.vocab.freqs, specials=specials)

    fed = corpus("trec", marks=marks, characters=True)
    assert fed.alphabet.itos == field.vocab.itos
    options = {"characters": True, "word_marks": word_marks, "pad_first": pad_first}
    ours = [(c, n, widths) for (_, n, c, widths), _ in fed.eval_loader("test", 50, **options)]
    expected = [batch.text for batch in data.Iterator(test, 50, train=False, sort=False)]
    assert_same(ours, expected)
