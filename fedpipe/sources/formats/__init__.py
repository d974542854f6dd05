"""A reader for each `format` of a dataset, and the table `FORMATS` that lists them.

- table/: the user's own tables. A CSV or TSV file is read in table/csv_tsv.py.
- dense/: the user's own image folders and numpy arrays.
- corpora/: text corpora, with one example in each line or file.
- published/: the files of MNIST, CIFAR, SNLI, Sentiment140 and Shakespeare.
- leaf.py, leaf_json.py: LEAF's JSON.
- libsvm.py: LibSVM's sparse rows.
- text_file.py, csv_file.py, incremental_json.py: the one reader each of text, CSV and large JSON.
- blocks.py, cells.py, gaps.py: other helpers that the readers share.

To add a format, write one module that defines a `Format` (see fedpipe/sources/raw.py), and add one
line to `FORMATS`. Checking a config imports every reader, so a reader that needs a heavy library
imports it inside the function that reads.
"""

from fedpipe.registry import Registry
from fedpipe.sources.raw import Format

FORMATS: Registry[Format] = Registry(
    __name__,
    {
        "idx": "published.idx:IDX",
        "cifar10": "published.cifar:CIFAR10",
        "cifar100": "published.cifar:CIFAR100",
        "snli": "published.snli:SNLI",
        "sent140": "published.sent140:SENT140",
        "shakespeare": "published.shakespeare:SHAKESPEARE",
        "images": "dense.images:IMAGES",
        "arrays": "dense.arrays:ARRAYS",
        "leaf": "leaf:LEAF",
        "libsvm": "libsvm:LIBSVM",
        "table": "table:TABLE",
        "stream": "corpora.language_model:STREAM",
        "lines": "corpora.language_model:LINES",
        "parallel": "corpora.parallel:PARALLEL",
        "class_files": "corpora.labelled:CLASS_FILES",
        "class_folders": "corpora.labelled:CLASS_FOLDERS",
        "label_lines": "corpora.labelled:LABEL_LINES",
        "trees": "corpora.trees:TREES",
        "dialogues": "corpora.dialogues:DIALOGUES",
    },
)
