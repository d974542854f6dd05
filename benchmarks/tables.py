"""Tables with categories and gaps: `python -m benchmarks.tables [NAME...]`.

Each side runs in a process of its own, and is measured in CPU time and peak resident memory, mapped
files included. `check` is the cost of checking a dataset, on the inputs of `benchmarks.scaling`.
"""

import csv
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import h5py
import numpy as np

from benchmarks import scaling
from benchmarks.measure import alone, duration, row
from benchmarks.text import stages
from fedpipe.pipeline.execute import execute
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.stages import convert

ROWS, COLUMNS, GAPS = 1_000_000, 10, 0.05
_CATEGORIES = 2, 2, 3, 4, 5, 7, 10, 14, 20, 40


def _write_table(path: Path, rows: int, quoting: int) -> None:
    import pandas as pd

    rng = np.random.default_rng(0)
    for start in range(0, rows, ROWS):
        count = min(ROWS, rows - start)
        table = pd.DataFrame({f"x{k}": rng.normal(50, 20, count).round(3) for k in range(COLUMNS)})
        for k, size in enumerate(_CATEGORIES):
            table[f"c{k}"] = (
                pd.Series([f"kind-{n}" for n in range(size)])
                .take(rng.integers(size, size=count))
                .to_numpy()
            )
        table = table.mask(rng.random(table.shape) < GAPS)
        table["label"] = rng.integers(2, size=count)
        table.to_csv(path, mode="a", header=not start, index=False, quoting=quoting)


def _with_pandas(source: Path, out: Path) -> None:
    import pandas as pd
    from sklearn.compose import ColumnTransformer
    from sklearn.impute import SimpleImputer
    from sklearn.model_selection import train_test_split
    from sklearn.preprocessing import OneHotEncoder

    train, test = train_test_split(pd.read_csv(source), test_size=0.1, random_state=0)
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype=np.float32)
    numbers, categories = ([name for name in train if name[0] == letter] for letter in "xc")
    steps = [("x", SimpleImputer(add_indicator=True), numbers), ("c", one_hot, categories)]
    encoder = ColumnTransformer(steps)
    with h5py.File(out, "w") as file:
        for name, part, encode in (
            ("train", train, encoder.fit_transform),
            ("test", test, encoder.transform),
        ):
            narrow = part.astype(dict.fromkeys(numbers, np.float32))
            file[f"{name}/features"] = encode(narrow).astype(np.float32, copy=False)
            file[f"{name}/labels"] = part["label"].to_numpy()


def _convert_job(folder: Path, rows: int, quoting: int = csv.QUOTE_MINIMAL) -> Job:
    folder.mkdir()
    _write_table(folder / "table.csv", rows, quoting)
    dataset = {"format": "table", "source": folder / "table.csv", "features": "*"}
    return stages(folder, dataset)["convert"]


def pandas(folder: Path) -> None:
    title = f"{ROWS:,} rows of 10 numeric and 10 categorical columns with gaps, to HDF5"
    _against_pandas(title, folder, csv.QUOTE_MINIMAL)


def quoted(folder: Path) -> None:
    _against_pandas("The same, with texts in quote marks", folder, csv.QUOTE_NONNUMERIC)


def _against_pandas(title: str, folder: Path, quoting: int) -> None:
    job, source = _convert_job(folder / "usual", ROWS, quoting), folder / "usual/table.csv"
    turns = [
        (alone(_with_pandas, source, folder / "out.h5"), alone(execute, job)) for _ in range(3)
    ]
    theirs, ours = (sorted(side)[1] for side in zip(*turns, strict=True))
    with h5py.File(folder / "out.h5") as plain, h5py.File(job.output) as own:
        assert plain["train/features"].shape == own["train/features"].shape
    memory = ours.gigabytes / theirs.gigabytes
    row(
        title,
        f"pandas and scikit-learn: {duration(theirs.seconds)}, {theirs.gigabytes:.2f} GB",
        f"{duration(ours.seconds)}, {ours.gigabytes:.2f} GB",
        f"{theirs.seconds / ours.seconds:.3g}×, in {memory:.2f}× the memory",
        "1×, in less memory",
    )


def growth(folder: Path) -> None:
    usual, large = (alone(execute, _convert_job(folder / str(n), n * ROWS)) for n in (1, 10))
    row(
        "Ten times those rows",
        f"a tenth: {duration(usual.seconds)}, {usual.gigabytes:.2f} GB",
        f"{duration(large.seconds)}, {large.gigabytes:.2f} GB",
        f"{large.seconds / usual.seconds:.3g}× the time",
        "linear",
    )


def _time_the_check(name: str, job: Job) -> None:
    seconds, check_data = [], convert.check_data

    def timed(*arguments: object, **keywords: object) -> None:
        start = time.process_time()
        check_data(*arguments, **keywords)
        seconds.append(time.process_time() - start)

    start = time.process_time()
    with patch.object(convert, "check_data", timed):
        for _ in range(3):
            execute(job)
    ours = (time.process_time() - start) / 3
    without = ours - sum(seconds) / 3
    found = f"{ours / without - 1:.1%} more"
    row(
        f"{name}: with the check",
        f"without: {duration(without)}",
        duration(ours),
        found,
        "under 10%",
    )


def check(folder: Path) -> None:
    for make in (scaling.images, scaling.numbers, scaling.pairs):
        (source := folder / make.__name__ / "source").mkdir(parents=True)
        jobs = stages(source.parent, make(source, 1))
        _time_the_check(str(make.__doc__), jobs.get("convert") or jobs["tokenize"])


if __name__ == "__main__":
    benchmarks = {work.__name__: work for work in (pandas, quoted, growth, check)}
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as scratch:
            benchmarks[name](Path(scratch))
