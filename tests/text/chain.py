"""Builds datasets from config keys, through the planner and every stage."""

import tempfile
from pathlib import Path

from fedpipe.pipeline.local import build_splits
from fedpipe.store.data import DataFile
from fedpipe.store.split import SplitFile


def split(results, source, format="table", experiment=(), **keys):
    """Build and return a split of `source`, a path or paths by part, in the folder `results`."""
    config = {
        "results": results,
        "downloads": results / "downloads",
        "offline": True,
        "datasets": {"mine": {"format": format, "source": source, **keys}},
        "experiments": [{"dataset": "mine", "partition": "iid", "clients": 1, **dict(experiment)}],
    }
    (path,) = build_splits(config)
    return SplitFile(path)


def build(folder, source, format="table", **keys):
    """Build and return the data.h5 of `source`, in a new folder under `folder`."""
    results = Path(tempfile.mkdtemp(dir=folder))
    split(results, source, format, **keys)
    return DataFile(results / "mine/data.h5")


def sentences(data, part, field=0, joint=" "):
    words = data.vocabulary(field).itos
    return [joint.join([words[i] for i in row.tolist()]) for row in data.parts[part].text[field]]


def class_names(data, part):
    return [data.classes[label] for label in data.parts[part].labels]


def dialogues(data, part):
    """Return each row as a list of (speaker, text)."""
    rows, words = data.parts[part], data.vocabulary().itos
    turns, tokens = rows.turns, rows.text[0].values.tolist()
    assert rows.text[0].offsets.tolist() == turns.offsets[turns.speakers.offsets].tolist()
    spans = zip(turns.offsets, turns.offsets[1:], strict=False)
    texts = (" ".join(words[i] for i in tokens[start:end]) for start, end in spans)
    return [[(data.speaker_names[one], next(texts)) for one in row] for row in turns.speakers]


def save(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return path
