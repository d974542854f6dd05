"""Small sources, and building them in the working directory."""

import csv
import json
from pathlib import Path

import numpy as np
from PIL import Image

import fedpipe
from tests.pretrained.tiny_models import WORDS


def sentences(count, seed=0, longest=9):
    """Return texts and labels. Each label has words of its own."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    words = (rng.choice(WORDS[13 * y : 13 * y + 13], rng.integers(1, longest)) for y in labels)
    return [" ".join(one) for one in words], labels


def table(train, test=None, **keys):
    """Write rows of (text, ..., label) as CSV files, and return the dataset's entry."""
    fields = ["a", "b"][: len(train[0]) - 1]
    for part, rows in (("train", train), ("test", test or train)):
        with Path(f"{part}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([[*fields, "label"], *rows])
    source = {"train": "train.csv", "test": "test.csv"}
    keys["allow_overlap"] = test is None
    return {"format": "table", "source": source, "text": fields, "label": "label", **keys}


def text_table(count=45, pairs=False, **keys):
    texts, labels = sentences(count)
    columns = [texts, texts[::-1]] if pairs else [texts]
    return table(list(zip(*columns, labels, strict=True)), **keys), columns, labels


def lines(texts, **keys):
    Path("lines.txt").write_text("".join(f"{text}\n" for text in texts))
    source = {"train": "lines.txt", "test": "lines.txt"}
    return {"format": "lines", "source": source, "allow_overlap": True, **keys}


def chats(dialogues, **keys):
    Path("chats.jsonl").write_text("".join(json.dumps({"messages": d}) + "\n" for d in dialogues))
    return {
        "format": "dialogues",
        "source": {"train": "chats.jsonl", "test": "chats.jsonl"},
        "allow_overlap": True,
        **keys,
    }


def photos(**keys):
    """Write photos of several sizes and modes, and return the entry and the files in row order."""
    rng, files = np.random.default_rng(0), []
    for number in range(9):
        path = Path("photos", f"class{number // 3}", f"{number}.{'jpg' if number % 2 else 'png'}")
        path.parent.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(rng.integers(256, size=(300 + 20 * number, 340, 3), dtype=np.uint8))
        (image.convert("L") if number == 4 else image).save(path)
        files.append(path)
    Path("photos/class0/broken.png").write_bytes(files[0].read_bytes()[:200])
    return {"format": "images", "source": {"train": "photos", "test": "photos"}, **keys}, files


def config(dataset, **others):
    experiment = {"dataset": "d", "partition": "iid", "clients": 3}
    return {"datasets": {"d": dataset, **others}, "experiments": [experiment]}


def build(dataset, results="results", **others):
    [split] = fedpipe.build_splits(config(dataset, **others) | {"results": results})
    return fedpipe.load(split)
