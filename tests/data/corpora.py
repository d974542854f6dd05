"""The real corpora, built in this process as the workflow would build them."""

from fedpipe.pipeline.local import build_splits
from tests.samples import sample


def _text(*names):
    return [str(sample(f"text/{name}")) for name in names]


def _snli():
    folder = sample("snli-infersent")
    files = {"train": folder.glob("*.dev"), "test": folder.glob("*.test")}
    return {
        "base": "SNLI",
        "vectors": "none",
        "source": {k: sorted(map(str, v)) for k, v in files.items()},
    }


def _parts(train, test):
    return {"train": _text(*train), "test": _text(*test)}


CORPORA = {
    "ptb": lambda: {
        "format": "stream",
        "source": _parts(["ptb/ptb.valid.txt"], ["ptb/ptb.test.txt"]),
    },
    "multi30k": lambda: {
        "format": "parallel",
        "source": _parts(
            ["multi30k/val.de", "multi30k/val.en"],
            ["multi30k/test_2016_flickr.de", "multi30k/test_2016_flickr.en"],
        ),
    },
    "trec": lambda: {
        "format": "label_lines",
        "source": _parts(["trec/train_5500.label"], ["trec/TREC_10.label"]),
    },
    "sst": lambda: {
        "format": "trees",
        "source": _parts(["sst/trees/test.txt"], ["sst/trees/dev.txt"]),
    },
    "mr": lambda: {"format": "class_files", "source": _text("mr"), "encoding": "cp1252"},
    "dailydialog": lambda: {"format": "dialogues", "source": _text("dailydialog/validation")},
    "snli": _snli,
}


def corpus_split(folder, name, clients=4, val_ratio=0, **keys):
    """Build an iid split of a corpus and return its path. `keys` go into the config entry."""
    config = {
        "results": str(folder),
        "downloads": str(folder / "downloads"),
        "offline": True,
        "datasets": {"corpus": CORPORA[name]() | keys},
        "experiments": [
            {"dataset": "corpus", "partition": "iid", "clients": clients, "val_ratio": val_ratio}
        ],
    }
    return build_splits(config)[0]
