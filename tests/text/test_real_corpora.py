"""Real corpora through all text stages, compared with the ids that torchtext 0.6.0 gives."""

import ast
import re

import numpy as np
import pytest

from fedpipe import FedpipeError
from fedpipe.store.data import DataFile
from fedpipe.text import Vocab
from tests.samples import sample
from tests.text.chain import build, class_names, dialogues, sentences, split

pytestmark = pytest.mark.slow

MARKED = {"init_token": "<s>", "eos_token": "</s>"}


@pytest.fixture(scope="module")
def torchtext():
    return pytest.importorskip("torchtext")


def assert_same_ids(data, theirs, train, test, k=0, **limits):
    """Compare `data` with torchtext, given our order of specials, on lists of tokens."""
    from torchtext.vocab import Vocab as TheirVocab

    theirs.build_vocab(train)
    specials = ["<pad>", "<unk>", *filter(None, [theirs.init_token, theirs.eos_token])]
    theirs.vocab = TheirVocab(theirs.vocab.freqs, specials=specials, **limits)
    ours = Vocab.load(data.path, k)
    assert (ours.itos, ours.freqs) == (theirs.vocab.itos, theirs.vocab.freqs)
    for part, rows in ("train", train), ("test", test):
        padded, texts = theirs.process(rows).numpy().T, data.parts[part].text[k]
        cut = "front" if theirs.truncate_first else "back"
        ids, lengths = ours.encode(rows, data.framing.marks, theirs.fix_length, cut)
        assert np.array_equal(ids.T, padded) and np.array_equal(lengths, texts.sizes)
        assert np.array_equal(texts.sizes, (padded != 0).sum(axis=1))
        assert np.array_equal(texts.values, padded[padded != 0])


def test_ptb(tmp_path, torchtext):
    source = {"train": sample("text/ptb/ptb.valid.txt"), "test": sample("text/ptb/ptb.test.txt")}
    data = build(tmp_path, source, "stream", min_freq=2)
    field = torchtext.data.Field()
    train, test = (
        torchtext.datasets.LanguageModelingDataset(str(path), field) for path in source.values()
    )
    field.build_vocab(train)
    vocab = torchtext.vocab.Vocab(
        field.vocab.freqs, min_freq=2, specials=["<pad>", "<unk>", "<eos>"]
    )
    assert data.vocab == [word.replace("<eos>", "</s>") for word in vocab.itos]
    for part, stream in ("train", train), ("test", test):
        assert data.parts[part].text[0].values.tolist() == [vocab[word] for word in stream[0].text]
    assert [len(part) for part in data.parts.values()] == [3370, 3761]
    assert (data.task, data.classes, len(data.parts["train"].labels)) == ("language_model", [], 0)


@pytest.mark.parametrize("cut", [None, "back", "front"])
def test_multi30k(tmp_path, torchtext, cut):
    folder, stems = sample("text/multi30k"), {"train": "val", "test": "test_2016_flickr"}
    source = {part: [folder / f"{stem}.de", folder / f"{stem}.en"] for part, stem in stems.items()}
    keys = {"fixed_length": 12, "cut": cut} if cut else {}
    data = build(tmp_path, source, "parallel", lowercase=True, max_size=900, max_length=20, **keys)
    how = {"lower": True, "fix_length": cut and 12, "truncate_first": cut == "front", **MARKED}
    fields = torchtext.data.Field(**how), torchtext.data.Field(**how)
    train, test = (
        torchtext.datasets.TranslationDataset(
            str(folder / stem),
            (".de", ".en"),
            fields,
            filter_pred=lambda row: max(len(row.src), len(row.trg)) <= 20,
        )
        for stem in stems.values()
    )
    for k, name in enumerate(["src", "trg"]):
        rows = list(getattr(train, name)), list(getattr(test, name))
        assert_same_ids(data, fields[k], *rows, k, max_size=900)
    assert data.info["dropped"] == {"longer than max_length": 2014 - len(train) - len(test)}


@pytest.mark.parametrize("granularity", ["coarse", "fine"])
def test_trec(tmp_path, torchtext, granularity):
    data = build(tmp_path, sample("text/trec"), "label_lines", granularity=granularity)
    text, label = torchtext.data.Field(), torchtext.data.Field(sequential=False)
    train, test = (
        torchtext.datasets.TREC(
            str(sample(f"text/trec/{name}")), text, label, granularity == "fine"
        )
        for name in ("train_5500.label", "TREC_10.label")
    )
    assert_same_ids(data, text, list(train.text), list(test.text))
    assert class_names(data, "train") == list(train.label)
    assert len(data.classes) == {"coarse": 6, "fine": 50}[granularity]


def test_mr(tmp_path, torchtext):
    folder = sample("text/mr")
    with pytest.raises(FedpipeError, match=r"rt-polarity.neg, line 32: not utf-8.*cp1252"):
        build(tmp_path, folder, "class_files")
    both = {"train": folder, "test": folder}
    data = build(tmp_path, both, "class_files", encoding="cp1252", min_freq=3, allow_overlap=True)
    lines = [
        line.decode("cp1252").split()
        for name in ("neg", "pos")
        for line in (folder / f"rt-polarity.{name}").read_bytes().splitlines()
    ]
    assert_same_ids(data, torchtext.data.Field(), lines, lines, min_freq=3)
    assert class_names(data, "train") == ["neg"] * 5331 + ["pos"] * 5331


def nodes(line):
    """Return each tree node's label and leaves, parents first, using Python's own parser."""
    literal = re.sub(r"[^\s()]+", lambda word: f"{word[0]!r},", line).replace(")", "),")

    def walk(label, *children):
        below = [walk(*one) if isinstance(one, tuple) else [(None, [one])] for one in children]
        leaves = [leaf for found in below for leaf in found[0][1]]
        return [(label, leaves), *(node for found in below for node in found if node[0])]

    return walk(*ast.literal_eval(literal)[0])


@pytest.mark.parametrize("subtrees", [False, True])
def test_sst(tmp_path, torchtext, subtrees):
    source = {"train": sample("text/sst/trees/dev.txt"), "test": sample("text/sst/trees/test.txt")}
    data = build(tmp_path, source, "trees", subtrees=subtrees)
    train, test = (
        [nodes(line) for line in path.read_text("utf-8").splitlines()] for path in source.values()
    )
    train = [node for tree in train for node in (tree if subtrees else tree[:1])]
    rows = [leaves for _, leaves in train], [tree[0][1] for tree in test]
    assert_same_ids(data, torchtext.data.Field(), *rows)
    assert class_names(data, "train") == [label for label, _ in train]
    assert [len(part) for part in data.parts.values()] == [41447 if subtrees else 1101, 2210]


def test_binary_sst_has_the_published_sizes(tmp_path):
    source = {"train": sample("text/sst/trees/dev.txt"), "test": sample("text/sst/trees/test.txt")}
    data = build(tmp_path, source, "trees", granularity="binary")
    assert [len(part) for part in data.parts.values()] == [872, 1821]
    assert (data.classes, data.info["dropped"]) == (["negative", "positive"], {"neutral": 618})


def test_dailydialog(tmp_path, torchtext):
    folder = sample("text/dailydialog")
    data = build(tmp_path, {"train": folder, "test": folder}, "dialogues", allow_overlap=True)
    lines = (folder / "validation/dialogues.txt").read_text("utf-8").splitlines()
    turns = [[turn.split() for turn in line.split("__eou__")[:-1]] for line in lines]
    assert dialogues(data, "train") == [
        [("AB"[place % 2], " ".join(["<s>", *turn, "</s>"])) for place, turn in enumerate(row)]
        for row in turns
    ]
    acts = (folder / "validation/dialogues_act.txt").read_text().splitlines()
    assert data.parts["train"].turns.speakers.sizes.tolist() == [len(x.split()) for x in acts]
    field = torchtext.data.Field(**MARKED)
    field.build_vocab([turn for row in turns for turn in row])
    assert data.vocab[4:] == field.vocab.itos[4:]


def test_characters(tmp_path, torchtext):
    source = {"train": sample("text/multi30k/val.de"), "test": sample("text/multi30k/val.en")}
    data = build(tmp_path, source, "lines", tokenizer="characters")
    field = torchtext.data.Field(tokenize=list, **MARKED)
    rows = [list(map(field.preprocess, x.read_text("utf-8").splitlines())) for x in source.values()]
    assert_same_ids(data, field, *rows)


@pytest.mark.parametrize(
    ("name", "format", "keys", "rows"),
    [
        ("ptb/ptb.valid.txt", "stream", {}, 3370),
        ("multi30k", "parallel", {"languages": ["en", "de"], "files": "val.*"}, 1014),
        ("dailydialog", "dialogues", {}, 1000),
        ("mr", "class_files", {"encoding": "cp1252"}, 10662),
        ("sst/trees/dev.txt", "trees", {}, 1101),
    ],
)
def test_held_out_and_split_among_clients(tmp_path, name, format, keys, rows):
    how = {"source": sample(f"text/{name}"), "format": format, "test_ratio": 0.2, **keys}
    clients = split(tmp_path, experiment={"clients": 7}, **how)
    data = DataFile(tmp_path / "mine/data.h5")
    test = round(rows / 5)
    assert [len(sentences(data, part)) for part in data.parts] == [rows - test, test]
    assert sorted(clients.train.values) == list(range(rows - test))
    assert sorted(clients.test.values) == list(range(test))
    skewed = {"clients": 7, "partition": "dirichlet", "alpha": 0.5}
    if data.classes:
        assert len(split(tmp_path, experiment=skewed, **how).train) == 7
    else:
        with pytest.raises(FedpipeError, match=r"labels, and this dataset has none.*`iid`"):
            split(tmp_path, experiment=skewed, **how)
