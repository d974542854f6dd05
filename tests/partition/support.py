"""Data to split, and simple ways of counting that share no code with the partitions."""

import numpy as np

from fedpipe import partition
from fedpipe.partition.settings import resolve_settings
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.local import build_splits
from fedpipe.pipeline.stages.split import build_split
from fedpipe.store.data import Part, write_data
from fedpipe.store.ragged import Ragged
from fedpipe.store.split import SplitFile

# The size of Fashion-MNIST, as a file sorted by label.
SORTED = np.repeat(np.arange(10), 6000)

# A setting of every partition that splits rows.
SETTINGS = {
    "iid": {"partition": "iid"},
    "heterogeneity": {"partition": "heterogeneity", "heterogeneity": 0.6},
    "free": {"partition": "dirichlet", "alpha": 0.3},
    "free-tiny": {"partition": "dirichlet", "alpha": 0.0001},
    "capped": {"partition": "dirichlet", "alpha": 0.3, "sizes": "capped"},
    "equal": {"partition": "dirichlet", "alpha": 0.3, "sizes": "equal"},
    "equal-tiny": {"partition": "dirichlet", "alpha": 0.0001, "sizes": "equal"},
    "labels": {"partition": "labels", "labels_per_client": 2},
    "shards": {"partition": "shards", "shards_per_client": 2},
    "quantity": {"partition": "quantity", "alpha": 0.3},
    "lognormal": {"partition": "quantity", "client_sizes": "lognormal"},
    "exponential": {"partition": "quantity", "client_sizes": "exponential"},
}


def split(name, labels, clients, **more):
    """Call the partition that `SETTINGS[name]` describes."""
    keys = dict(SETTINGS[name])
    return getattr(partition, keys.pop("partition"))(labels, clients, **keys, **more)


def label_counts(labels, clients):
    """Return the number of rows of each client and label, shape `(clients, labels)`."""
    return np.array([np.bincount(labels[rows], minlength=labels.max() + 1) for rows in clients])


def label_shares(labels, clients):
    """Return each client's label distribution, shape `(clients, labels)`."""
    counts = label_counts(labels, clients)
    return counts / counts.sum(1, keepdims=True)


def lists(clients):
    return [rows.tolist() for rows in clients]


def numbered(rows, labels=5, users=None):
    """Return a part whose one feature is the row number. It is the same in every numpy version."""
    numbers = np.arange(rows)
    return Part(
        numbers * numbers // 7 % labels,
        None if users is None else numbers * 31 % 1009 % users,
        features=numbers[:, None].astype(np.float32),
    )


def write_parts(folder, classes=None, info=None, **parts):
    count = max(part.labels.max() for part in parts.values()) + 1
    names = classes or list(map(str, range(count)))
    write_data(folder / "data.h5", parts, names, params={"dataset": "own"}, info=info or {})


def write_corpus(folder, task="language_model"):
    """Write unlabelled texts by 6 users. Only the first test row also occurs in the train part."""

    def part(rows, word):
        text = Ragged.from_lists([[1 + row % 3] + [word] * (row > 0) for row in range(rows)])
        fields = (text, text) if task == "translation" else (text,)
        return Part(np.empty(0, int), np.arange(rows) % 6, text=fields)

    parts = {"train": part(60, 1), "test": part(12, 2)}
    vocab = ["<pad>", "to", "be", "or"]
    params = {"dataset": "own"}
    write_data(folder / "data.h5", parts, [], params=params, info={}, vocab=vocab, task=task)


def split_of(folder, name="split", **keys):
    """Run the split stage on `folder/data.h5`."""
    inputs = {"data": folder / "data.h5"} | ({"file": keys["file"]} if "file" in keys else {})
    out = folder / "splits" / name / "seed-0.h5"
    build_split(Job("split", out, resolve_settings(keys) | {"dataset": "own"}, inputs))
    return SplitFile(out)


def build(folder, dataset, **experiment):
    """Build a dataset of the user's own and one split of it, and return the split."""
    config = {name: str(folder / name) for name in ("results", "downloads")}
    config |= {"datasets": {"own": dataset}, "experiments": [{"dataset": "own", **experiment}]}
    return SplitFile(*build_splits(config))
