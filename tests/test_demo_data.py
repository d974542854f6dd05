import gzip
import zipfile
from pathlib import Path

import numpy as np
import pytest

from fedpipe import demo
from fedpipe.demo.make import make
from tests.samples import fashion_mnist, sample
from tests.text.chain import build

DEMO = Path(demo.__file__).parent


def contents(folder):
    """Unpacked, since the packed bytes depend on the version of zlib."""
    found = {path.name: gzip.decompress(path.read_bytes()) for path in folder.glob("fashion/*")}
    for path in folder.glob("*.zip"):
        with zipfile.ZipFile(path) as archive:
            found |= {name: archive.read(name) for name in archive.namelist()}
    return found


def test_the_demo_stays_under_three_megabytes():
    assert sum(path.stat().st_size for path in DEMO.rglob("*")) < 3_000_000


def test_the_script_makes_the_shipped_files(tmp_path):
    make(fashion_mnist(), sample("glove.6B.zip"), tmp_path)
    assert contents(tmp_path) == contents(DEMO)


@pytest.mark.parametrize("format", ["snli", "sent140"])
def test_a_linear_model_on_mean_vectors_learns_the_synthetic_texts(tmp_path, format):
    data = build(tmp_path, DEMO / f"{format}.zip", format, vectors="demo:glove.zip", lowercase=True)
    train, test = data.parts["train"], data.parts["test"]
    x, x_test = (
        np.array([data.embeddings[row].mean(0) for row in p.text[-1]]) for p in (train, test)
    )
    weights = np.linalg.lstsq(x, np.eye(len(data.classes))[train.labels], rcond=None)[0]
    assert ((x_test @ weights).argmax(1) == test.labels).mean() > 0.9
