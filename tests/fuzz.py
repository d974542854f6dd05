"""Feeds the parsers damaged files: `python -m tests.fuzz [seconds] [--seed N] [--only NAME ...]`.

A parser may read a file or raise FedpipeError. Anything else is printed once for each line of code,
with the files that caused it. To cover another parser, add a line to TARGETS.
"""

import argparse
import bz2
import gzip
import io
import json
import logging
import pickle
import re
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fedpipe import FedpipeError
from fedpipe.options import parse_options
from fedpipe.partition.listing import read_listing
from fedpipe.sources.formats import FORMATS
from fedpipe.sources.raw import WHOLE
from fedpipe.text.vectors import choose_member, read_vectors
from tests.limits import capped
from tests.sources.files import idx, leaf, npz, picture, pixels, read, save_all, tarred, zipped

INSERTIONS = (
    *(bytes([byte]) for byte in b"\0\xff\x80\"'\\\n\r\t,;|[]{}:-. 019"),
    *b'null true [] {} "" NaN 1e999 -1 0.5 "\\ud800" \xef\xbb\xbf \xff\xff\xff\xff'.split(b" "),
    b"9" * 5000,
    b"[" * 3000,
    "²".encode(),
)


def rows(format, **keys):
    return partial(read, format=format, **keys)


def corpus(format, **keys):
    """Return a function that reads a folder in a format whose rows need no label."""
    reader = FORMATS[format]
    options = parse_options(reader.options, keys)
    return lambda folder: list(reader.read({WHOLE: [folder]}, options).blocks)


def single_file(parse):
    """Wrap a parser that takes a file, so that it takes the folder with that file."""
    return lambda folder: parse(next(folder.iterdir()))


def npy(array):
    out = io.BytesIO()
    np.save(out, array)
    return out.getvalue()


def parquet(**columns):
    out = io.BytesIO()
    pq.write_table(pa.table(columns), out)
    return out.getvalue()


def batch(protocol):
    return pickle.dumps({"data": np.zeros((1, 3072), "u1"), "labels": [np.int64(1)]}, protocol)


def image_files(*formats):
    return {f"{format}/a.{format}": picture(pixels(5, 4, 3), format) for format in formats}


def vectors(folder):
    return read_vectors(choose_member([folder], None), ["the", "é"])


IDX = {"images.idx3": idx(pixels(3, 2, 2)), "labels.idx1": idx(np.arange(3))}
PAIRS = b'gold_label\tsentence1\tsentence2\nneutral\tA "b".\tc\n-\td\te\n'
PAIRS_JSON = b'{"gold_label": "neutral", "sentence1": "a", "sentence2": "b"}\n' * 2
TWEETS = b'"0","1","Mon","NO_QUERY","ann","a ""b"",\nc"\n4,2,Mon,NO_QUERY,bob,"d, e"\n'
NUMBERS = json.dumps(leaf({"a": ([[[0, 1], [1, 0.5]]], [1]), "b": ([[[0, 0], [1, 1]]], [0])}))
TEXTS = json.dumps(leaf({"a": ([["1", "d", "q", "a", "£"]] * 2, ["0", 1])}))
TABLE = 'Title\ntext;label;a\n"x\ny";1;0,5\nz;2.0;1.000,5\n'
TABLE_JSON = '{"text": "x", "label": 1, "a": 0.5}\n{"text": "y", "label": 2, "a": 1}\n'
ARRAYS = {"x": pixels(2, 3, 2, 2) / 255, "y": np.eye(2), "users": ["a", "b"]}
TABLE_ARRAY = '[{"text": "x", "label": 1, "a": [0.5]},\n{"text": "y", "label": 2.0, "a": 1}]'
NAMED = json.dumps({"classes": ["no", "yes"]} | leaf({"a": (["x", "y"], [0, 1])}))
TALK = '{"user": "u", "turns": [{"speaker": "a", "text": "b"}, {"speaker": 1, "text": "c"}]}\n'
ARFF = "@relation r\n@attribute x real\n@attribute label {a,'b c'}\n@data\n1.5,a\n?,'b c'\n"
POSTS = {"a/1": "From: x\n\nb\n", "b/1": "é\n"}
CLIENTS = single_file(partial(read_listing, rows=9, test_rows=9))

# For each target: a function that reads a folder, and the valid files to put in the folder.
TARGETS = {
    "idx": (rows("idx"), IDX),
    "gzip": (rows("idx"), {f"{name}.gz": gzip.compress(IDX[name], mtime=0) for name in IDX}),
    "zip": (rows("snli"), {"a.zip": zipped({"é/train.txt": PAIRS, "test.txt": PAIRS})}),
    "tar": (rows("idx"), {"a.tar": tarred({"é/" + name: IDX[name] for name in IDX}, "")[:4608]}),
    "tar.xz": (rows("idx"), {"a.tar.xz": tarred(IDX, "xz")}),
    "pickle-2": (single_file(rows("cifar10")), {"test_batch": batch(2)}),
    "pickle-5": (single_file(rows("cifar10")), {"test_batch": batch(5)}),
    "snli-txt": (rows("snli"), {"train.txt": PAIRS}),
    "snli-jsonl": (rows("snli"), {"train.jsonl": PAIRS_JSON}),
    "snli-three": (rows("snli"), {"s1.dev": "a\n", "s2.dev": "b\n", "labels.dev": "neutral\n"}),
    "sent140-csv": (rows("sent140"), {"a.csv": TWEETS}),
    "sent140-json": (rows("sent140"), {"a.json": TEXTS}),
    "leaf-numbers": (rows("leaf"), {"a.json": NUMBERS}),
    "leaf-text": (rows("leaf", text=True), {"a.json": TEXTS}),
    "npz": (rows("arrays"), {"a.npz": npz(**ARRAYS)}),
    "npy": (rows("arrays"), {f"{key}.npy": npy(array) for key, array in ARRAYS.items()}),
    "images": (
        rows("images", size=4),
        image_files("png", "jpeg", "gif", "bmp", "tiff", "webp", "ppm"),
    ),
    "table-text": (rows("table", text="text"), {"a.csv": TABLE}),
    "table-numbers": (rows("table", features="a"), {"a.csv": TABLE}),
    "table-jsonl": (rows("table", features="a", user="text"), {"a.jsonl": TABLE_JSON}),
    "table-parquet": (rows("table", text="a"), {"a.parquet": parquet(a=["x", "y"], label=[1, 2])}),
    "table-array": (rows("table", features="a", user="text"), {"a.json": TABLE_ARRAY}),
    "table-arff": (rows("table", features="*"), {"a.arff": ARFF}),
    "libsvm": (rows("libsvm"), {"a.txt": "+1 1:0.5 3:2 # a\n-1 2:1e-1\n"}),
    "leaf-classes": (rows("leaf", text=True), {"a.json": NAMED}),
    "bz2": (corpus("lines"), {"a.txt.bz2": bz2.compress(b"a b\n\nc\n")}),
    "stream": (corpus("stream"), {"a.txt": " a é \n\nb\n"}),
    "stream-leaf": (corpus("stream"), {"a.json": json.dumps(leaf({"a": (["to b"], ["e"])}))}),
    "parallel": (corpus("parallel", languages=["de", "en"]), {"a.de": "ä\nb\n", "a.en": "a\nb\n"}),
    "class-files": (corpus("class_files"), {"pos.txt": "a b\nc\n", "neg.txt": "d\n"}),
    "class-folders": (corpus("class_folders", remove_headers=True), POSTS),
    "label-lines": (corpus("label_lines"), {"a.txt": "NUM:date when ?\n__label__b c\n"}),
    "trees": (corpus("trees", subtrees=True, granularity="binary"), {"a": "(3 (2 a) (4 b))\n"}),
    "dialogues": (corpus("dialogues"), {"a.txt": "a __eou__ b c __eou__\n"}),
    "dialogues-json": (corpus("dialogues", user="user"), {"a.jsonl": TALK * 2}),
    "clients-numbers": (CLIENTS, {"a.csv": "client,row\n0,0\n0,3\n1,1\n"}),
    "vectors": (vectors, {"a.vec": "3 2\nthe 0.1 -2e-3 \n. . 1 2\né 3 4\n"}),
    "clients-csv": (CLIENTS, {"a.csv": "client,row\nann,0\nann,3\nbob,1\n"}),
    "clients-json": (
        CLIENTS,
        {"a.json": '{"train": {"a": [0, 3]}, "test": {"a": [1]}, "val": [4]}'},
    ),
}


def damaged(content, rng):
    """Return `content` as bytes with one to four random edits."""
    data = bytearray(content.encode() if isinstance(content, str) else content)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, insertion = rng.randrange(len(data) + 1), rng.choice(INSERTIONS)
        values = [match.span() for match in re.finditer(rb'"[^"]*"|[\w.]+', data)]
        match rng.randrange(7):
            case 0:
                data[at : at + 1] = rng.randbytes(1)
            case 1:
                data[at : at + len(insertion)] = insertion
            case 2:
                data[at:at] = insertion
            case 3:
                del data[at : at + rng.choice([1, 2, 8, len(data)])]
            case 4:
                data[at:at] = data[rng.randrange(at + 1) :][: rng.randrange(40)]
            case _ if values:
                data[slice(*rng.choice(values))] = insertion
    return bytes(data)


def fuzz(name, seconds, seed, scratch):
    """Return the number of attempts, and a report for each line that raised an unexpected error."""
    parse, files = TARGETS[name]
    rng, folder, tries, reports = Random(f"{seed} {name}"), scratch / name, 0, {}
    while time.process_time() < seconds:
        tries += 1
        damaged_name = rng.choice(list(files))
        save_all(folder, files | {damaged_name: damaged(files[damaged_name], rng)})
        try:
            parse(folder)
        except FedpipeError:
            pass
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (place := (type(error), frame.filename, frame.lineno)) not in reports:
                kept = shutil.copytree(folder, scratch / f"{name}-{len(reports)}")
                reports[place] = f"{kept}\n{traceback.format_exc(-4)}"
    shutil.rmtree(folder)
    return tries, list(reports.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float, nargs="?", default=90, help="of processor time")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=list(TARGETS))
    arguments = parser.parse_args()
    logging.disable()
    warnings.simplefilter("ignore")
    scratch, each = Path(tempfile.mkdtemp(prefix="fuzz-")), arguments.seconds / len(arguments.only)
    for name in arguments.only:
        parse, files = TARGETS[name]
        capped(partial(parse, save_all(scratch / name, files)), megabytes=2000)
        run = partial(fuzz, name, each, arguments.seed, scratch)
        try:
            tries, reports = capped(run, megabytes=2000, cpu_seconds=int(each) + 10)
        except AssertionError as error:
            print(f"{name}: crashed or hung on {scratch / name} ({error})")
        else:
            print(f"{name}: {tries:,} files, {len(reports)} unexpected errors", *reports, sep="\n")
    if any(scratch.iterdir()):
        sys.exit(f"The files that caused errors are in {scratch}.")
    scratch.rmdir()


if __name__ == "__main__":
    main()
