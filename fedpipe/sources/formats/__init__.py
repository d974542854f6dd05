"""A reader for each `format` of a dataset, and the table `FORMATS` that lists them.

- table/: the user's own tables. A CSV or TSV file is read in table/csv_tsv.py.
- dense/: the user's own image folders and numpy arrays.
- corpora/: text corpora, with one example in each line or file.
- published/: the files of MNIST, CIFAR, SNLI and Sentiment140.
- leaf.py, leaf_json.py: LEAF's JSON.
- header.py, text_file.py, incremental_json.py, blocks.py: helpers that the readers share.

To add a format, write one module that defines a `Format` (see fedpipe/sources/raw.py), and add one
line to `FORMATS`. Checking a config imports every reader, so a reader that needs a heavy library
imports it inside the function that reads.
"""

from importlib import import_module

from fedpipe.sources.raw import Format


def _import_format(module: str, name: str) -> Format:
    """Return the `Format` called `name` in a module of this package."""
    return getattr(import_module(f"{__name__}.{module}"), name)


FORMATS: dict[str, Format] = {
    "idx": _import_format("published.idx", "IDX"),
    "cifar10": _import_format("published.cifar", "CIFAR10"),
    "cifar100": _import_format("published.cifar", "CIFAR100"),
    "snli": _import_format("published.snli", "SNLI"),
    "sent140": _import_format("published.sent140", "SENT140"),
    "images": _import_format("dense.images", "IMAGES"),
    "arrays": _import_format("dense.arrays", "ARRAYS"),
    "leaf": _import_format("leaf", "LEAF"),
    "table": _import_format("table", "TABLE"),
    "stream": _import_format("corpora.language_model", "STREAM"),
    "lines": _import_format("corpora.language_model", "LINES"),
    "parallel": _import_format("corpora.parallel", "PARALLEL"),
    "class_files": _import_format("corpora.labelled", "CLASS_FILES"),
    "class_folders": _import_format("corpora.labelled", "CLASS_FOLDERS"),
    "label_lines": _import_format("corpora.labelled", "LABEL_LINES"),
    "trees": _import_format("corpora.trees", "TREES"),
    "dialogues": _import_format("corpora.dialogues", "DIALOGUES"),
}
