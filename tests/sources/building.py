"""Building a dataset from a few lines, through the stages."""

import csv
import io

import fedpipe
from fedpipe.store.split import SplitFile
from tests.sources.files import save_all


def csv_text(*rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


def config(folder, **dataset):
    experiment = {"dataset": "d", "partition": "iid", "clients": 1}
    entry = {"format": "table", "source": str(folder / "in")} | dataset
    return {"results": str(folder / "out"), "datasets": {"d": entry}, "experiments": [experiment]}


def built(folder, files, **dataset):
    """Return the data.h5 of `files`, which is a file's text or a dict of them by name."""
    save_all(folder / "in", files if isinstance(files, dict) else {"all.csv": files})
    [split] = fedpipe.build_splits(config(folder, **dataset))
    return SplitFile(split).open_data()
