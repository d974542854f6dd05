"""Makes the demo's files: `python -m fedpipe.demo.make FASHION_FOLDER glove.6B.zip`."""

import argparse
import gzip
import re
import struct
import zipfile
from collections.abc import Mapping
from pathlib import Path
from random import Random

from fedpipe.demo import synthetic

_IMAGES = {"train": 4000, "t10k": 1000}
_PAIRS = {"train": 4000, "dev": 500, "test": 500}
_USERS = 300
_COMMON_WORDS = 1000  # kept with the texts' words, so that filter_vectors has rows to skip
_VECTORS = "glove.6B.50d.txt"


def make(fashion: Path, glove: Path, out: Path) -> None:
    """Write samples of Fashion-MNIST and GloVe, and the synthetic text datasets, to `out`."""
    (out / "fashion").mkdir(parents=True, exist_ok=True)
    for part, count in _IMAGES.items():
        for name in (f"{part}-images-idx3-ubyte.gz", f"{part}-labels-idx1-ubyte.gz"):
            rows = _first_rows(gzip.decompress((fashion / name).read_bytes()), count)
            (out / "fashion" / name).write_bytes(gzip.compress(rows, mtime=0))

    rng = Random(0)
    pairs = {f"synthetic_{part}.jsonl": synthetic.pairs(n, rng) for part, n in _PAIRS.items()}
    posts = {"synthetic_posts.csv": synthetic.posts(_USERS, rng)}
    words = set(re.findall(r"[a-z]+|[.,!]", "".join((pairs | posts).values()).lower()))
    with zipfile.ZipFile(glove) as archive:
        lines = archive.read(_VECTORS).decode().split("\n")
    vectors = "".join(
        f"{line}\n"
        for rank, line in enumerate(lines)
        if rank < _COMMON_WORDS or line.partition(" ")[0] in words
    )
    _zip(out / "snli.zip", pairs)
    _zip(out / "sent140.zip", posts)
    _zip(out / "glove.zip", {_VECTORS: vectors})


def _first_rows(idx: bytes, count: int) -> bytes:
    """Return an IDX file that holds the first `count` rows of the IDX file `idx`."""
    start = 4 + 4 * idx[3]
    row_bytes = (len(idx) - start) // int.from_bytes(idx[4:8])
    return idx[:4] + struct.pack(">I", count) + idx[8 : start + count * row_bytes]


def _zip(path: Path, files: Mapping[str, str]) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            # A ZipInfo of our own has a fixed date, where a plain name would get today's.
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fashion", type=Path, help="the folder of Fashion-MNIST's four .gz files")
    parser.add_argument("glove", type=Path, help="glove.6B.zip")
    arguments = parser.parse_args()
    make(arguments.fashion, arguments.glove, Path(__file__).parent)
