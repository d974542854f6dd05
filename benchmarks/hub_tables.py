"""A table of small images as the Hub has them, to a natural split and one pass of batches.

    python -m benchmarks.hub_tables [--rows 800000]

The files have FEMNIST's shape: Parquet shards of 28×28 grey PNGs in row groups of 100, with 62
classes and a writer for every 229 rows. The pictures are those of Debian's `dataset-fashion-mnist`,
repeated. Each side runs once in a new process, from the same local files and with an empty cache.
Its time is that of the CPU, with its imports. Every training image is loaded once, normalised, in
its writer's batches of 64.
"""

import argparse
import gzip
import io
import json
import os
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import alone, duration, row

BATCH = 64
CLASSES = 62
ROWS_OF_A_WRITER = 800_000 / 3_500
ROWS_OF_A_SHARD = 200_000
TEST_ROWS = 1_000


def write_tables(folder: Path, rows: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq
    from PIL import Image

    from tests.samples import fashion_mnist

    def png(image: np.ndarray) -> bytes:
        Image.fromarray(image).save(out := io.BytesIO(), "PNG")
        return out.getvalue()

    packed = (fashion_mnist() / "train-images-idx3-ubyte.gz").read_bytes()
    pictures = np.frombuffer(gzip.decompress(packed), np.uint8, offset=16).reshape(-1, 28, 28)
    files = list(map(png, pictures[: min(rows, len(pictures) - TEST_ROWS)]))
    features = {
        "image": {"_type": "Image"},
        "writer_id": {"_type": "Value", "dtype": "string"},
        "character": {"_type": "ClassLabel", "names": [f"c{y}" for y in range(CLASSES)]},
    }
    schema = pa.schema(
        {
            "image": pa.struct({"bytes": pa.binary(), "path": pa.string()}),
            "writer_id": pa.string(),
            "character": pa.int64(),
        },
        {"huggingface": json.dumps({"info": {"features": features}})},
    )

    def write(name: str, numbers: range, images: list[bytes]) -> None:
        columns = {
            "image": [{"bytes": images[i % len(images)]} for i in numbers],
            "writer_id": [f"w{int(i / ROWS_OF_A_WRITER):04}" for i in numbers],
            "character": np.random.default_rng(numbers.start).integers(CLASSES, size=len(numbers)),
        }
        pq.write_table(pa.table(columns, schema), folder / f"{name}.parquet", row_group_size=100)

    starts = range(0, rows, ROWS_OF_A_SHARD)
    for shard, start in enumerate(starts):
        numbers = range(start, min(rows, start + ROWS_OF_A_SHARD))
        write(f"train-{shard:05}-of-{len(starts):05}", numbers, files)
    # Flower holds out no rows, and with this part neither does fedpipe.
    write("test-00000-of-00001", range(min(rows, TEST_ROWS)), list(map(png, pictures[-TEST_ROWS:])))


def ours(tables: Path, scratch: Path, rows: int) -> None:
    import torch

    import fedpipe

    torch.set_num_threads(1)
    keys = {"image": "image", "label": "character", "user": "writer_id"}
    config = {
        "results": str(scratch / "results"),
        "datasets": {"writers": {"format": "table", "source": str(tables), **keys}},
        "experiments": [{"dataset": "writers", "partition": "natural"}],
    }
    fed = fedpipe.load(fedpipe.build_splits(config)[0])
    loader, seen = fed.train_loader(BATCH), 0
    for client in range(fed.num_clients):
        loader.set_clients([client])
        seen += sum(len(x) for x, _ in loader)
    assert seen == rows


def flower(tables: Path, scratch: Path, rows: int) -> None:
    os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "HF_HUB_OFFLINE": "1", "HF_HOME": str(scratch)}
    import datasets
    import torch
    from flwr_datasets.partitioner import NaturalIdPartitioner
    from torch.utils.data import DataLoader
    from torchvision import transforms

    torch.set_num_threads(1)
    datasets.disable_progress_bars()
    prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.2860, 0.3530)])

    def apply_transforms(batch: dict[str, list[object]]) -> dict[str, list[object]]:
        batch["image"] = [prepare(image) for image in batch["image"]]
        return batch

    partitioner = NaturalIdPartitioner("writer_id")
    partitioner.dataset = datasets.load_dataset(str(tables), split="train")
    seen = 0
    for client in range(partitioner.num_partitions):
        partition = partitioner.load_partition(client).with_transform(apply_transforms)
        seen += sum(len(batch["image"]) for batch in DataLoader(partition, BATCH, shuffle=True))
    assert seen == rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=800_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as scratch:
        (tables := Path(scratch, "tables")).mkdir()
        write_tables(tables, rows)
        mine, theirs = (alone(work, tables, Path(scratch), rows) for work in (ours, flower))
    row(
        f"{rows:,} PNGs in Parquet, to a natural split and one pass of batches",
        f"Flower Datasets: {duration(theirs.seconds)}, {theirs.gigabytes:.2f} GB",
        f"{duration(mine.seconds)}, {mine.gigabytes:.2f} GB",
        f"{theirs.seconds / mine.seconds:.3g}×",
        "5×, under 2 GB",
    )


if __name__ == "__main__":
    main()
