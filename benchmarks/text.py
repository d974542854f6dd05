"""Building text: `python -m benchmarks.text [vocabulary] [pairs] [vectors]`.

The stages run in processes of their own, and are measured in CPU time and peak resident memory.
"""

import io
import json
import sys
import tempfile
import zipfile
import zlib
from collections import Counter
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import alone, duration, race, row, speedup
from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.execute import execute
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.planner import plan_jobs
from fedpipe.text import Vocab
from fedpipe.text.files import VectorsFile
from tests.samples import SHARED

DATA = SHARED / "data"
PAIRS = 550_000
BLOCKS, ROWS, WANTED, DIMENSIONS = 1000, 2200, 40, 300  # rows and wanted rows are per block
MEMBER = "vectors.txt"


def stages(folder: Path, dataset: dict[str, Any]) -> dict[str, Job]:
    """Run the dataset's download jobs, and return all its jobs by stage."""
    config = {
        "results": folder / "results",
        "downloads": folder / "downloads",
        "datasets": {"text": dataset},
        "experiments": [{"dataset": "text", "clients": 1}],
    }
    jobs = plan_jobs(check_config(config)).values()
    for job in jobs:
        if job.stage == "download":
            execute(job)
    return {job.stage: job for job in jobs}


def vocabulary(folder: Path) -> None:
    """Time `Vocab.build` against torchtext."""
    from torchtext.data import Field
    from torchtext.vocab import Vocab as TheirVocab

    texts = [
        line.split()
        for path in sorted((DATA / "text").glob("*/*.*"))
        for line in path.read_text("utf-8", "replace").splitlines()
    ]
    specials = ["<pad>", "<unk>"]
    seconds = race(
        {
            "field": lambda: Field().build_vocab(texts),
            "counter": lambda: TheirVocab(Counter(w for x in texts for w in x), specials=specials),
            "ours": lambda: Vocab.build(texts, specials=specials),
        }
    )
    work = f"Vocabulary of {sum(map(len, texts)):,} tokens"
    theirs = min(seconds["field"], seconds["counter"])
    speedup(work, "torchtext 0.6.0, the faster of two ways", theirs, seconds["ours"], "1×")


def pairs(folder: Path) -> None:
    """Time the four text stages on SNLI's lines, with their parse trees, repeated to full size."""
    with zipfile.ZipFile(DATA / "snli_1.0.zip") as archive:
        dev, test = (archive.read(f"snli_1.0/snli_1.0_{part}.jsonl") for part in ("dev", "test"))
    lines = (dev + test).splitlines(keepends=True)
    glove = {"source": DATA / "glove.6B.zip", "member": "glove.6B.50d.txt"}
    per_pair, peak = [], 0.0
    for count in PAIRS // 5, PAIRS:
        source = folder / str(count) / "snli"
        source.mkdir(parents=True)
        (source / "snli_1.0_test.jsonl").write_bytes(b"".join(lines[: count // 100]))
        with (source / "snli_1.0_train.jsonl").open("wb") as file:
            file.writelines(islice(cycle(lines), count - count // 100))
        dataset = {"base": "SNLI", "source": source, "vectors": glove, "lowercase": True}
        jobs = stages(source.parent, dataset | {"allow_overlap": True})
        order = "tokenize", "build_vocab", "filter_vectors", "embed"
        times, _, peaks = zip(*(alone(execute, jobs[stage]) for stage in order), strict=True)
        per_pair.append(sum(times) / count)
        peak = max(peaks)
    row(
        f"Tokenize, vocabulary and embed {PAIRS:,} pairs",
        f"a fifth of them: {duration(per_pair[0] * PAIRS / 5)}",
        f"{duration(per_pair[1] * PAIRS)}, {peak:.2f} GB",
        f"{per_pair[1] / per_pair[0]:.2f}× the time per pair",
        "linear; under 2 GB",
    )


def write_vector_zip(path: Path) -> list[str]:
    """Write a zip like GloVe's 840B, and return the wanted words, which are spread through it.

    Deflating 5.6 GB would take minutes. So the unwanted rows are one block, deflated once and
    repeated. The block is far longer than deflate's window, so it is no easier to inflate.
    """
    table = np.random.default_rng(0).normal(0, 0.4, (ROWS, DIMENSIONS))
    numbers = [" ".join(f"{value:.5g}" for value in vector) for vector in table.tolist()]

    def deflated(data: bytes, end: int = zlib.Z_FULL_FLUSH) -> bytes:
        packer = zlib.compressobj(wbits=-15)
        return packer.compress(data) + packer.flush(end)

    filler = "".join(f"other{n} {numbers[n]}\n" for n in range(WANTED, ROWS)).encode()
    packed, words, checksum, size = deflated(filler), list[str](), 0, 0
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open(MEMBER, "w", force_zip64=True) as member:
            for block in range(BLOCKS):
                words += (new := [f"word{block}.{n}" for n in range(WANTED)])
                wanted = "".join(map("{} {}\n".format, new, numbers)).encode()
                member.write(deflated(wanted) + packed)
                checksum = zlib.crc32(filler, zlib.crc32(wanted, checksum))
                size += len(wanted) + len(filler)
            member.write(deflated(b"", zlib.Z_FINISH))
        entry = archive.getinfo(MEMBER)  # for the directory, which is written on closing
        entry.compress_type, entry.CRC, entry.file_size = zipfile.ZIP_DEFLATED, checksum, size
    return words


def iterate(path: Path) -> None:
    """Read the zip's lines through a buffer, which is faster than iterating the member itself."""
    with zipfile.ZipFile(path) as archive, archive.open(MEMBER) as member:
        for _ in io.BufferedReader(member, 1 << 18):
            pass


def vectors(folder: Path) -> None:
    """Time the stage filter_vectors against only reading the lines of the same zip."""
    words = write_vector_zip(archive := folder / "vectors.zip")
    table = folder / "words.jsonl"
    table.write_text("".join(json.dumps({"text": word, "label": 0}) + "\n" for word in words))
    jobs = stages(folder, {"format": "table", "source": table, "text": "text", "vectors": archive})
    execute(jobs["tokenize"])
    execute(jobs["build_vocab"])
    turns = [(alone(iterate, archive), alone(execute, jobs["filter_vectors"])) for _ in range(2)]
    (theirs, _, _), (ours, _, peak) = map(min, zip(*turns, strict=True))
    found = VectorsFile(jobs["filter_vectors"].output)
    assert (len(found.words), found.info["rows_read"]) == (len(words), BLOCKS * ROWS)
    row(
        f"Filter a {BLOCKS * ROWS:,} × {DIMENSIONS} vector zip for {len(words):,} words",
        f"only iterating its lines: {duration(theirs)}",
        f"{duration(ours)}, {peak:.2f} GB",
        f"{ours / theirs:.2f}× the time",
        "1.5×; under 1 GB",
    )


if __name__ == "__main__":
    benchmarks = {work.__name__: work for work in (vocabulary, pairs, vectors)}
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as scratch:
            benchmarks[name](Path(scratch))
