"""Loading, against the usual ways to get the same batches.

    python -m benchmarks.loading [--only cifar|fashion|snli|switch|start]

All on the CPU, in batches of 64. Fashion-MNIST is Debian's `dataset-fashion-mnist`, in full.
CIFAR is 50,000 random images of the real shape, which take as long as real images. SNLI is the real
dev pairs from FEDPIPE_SHARED, with a random 300-dimensional vector for every word. SNLI's baseline
runs twice: with sentences as numpy arrays of words, and as lists, which Python iterates faster.
"""

import argparse
import gzip
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, SubsetRandomSampler
from torchvision import datasets, transforms

import fedpipe
from benchmarks.measure import race, speedup
from fedpipe.pipeline.local import build_splits, ensure_split
from fedpipe.store.data import Part, Pixels, write_data
from tests.samples import fashion_mnist, sample

BATCH = 64
CLIENTS = 8
CIFAR = Pixels((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616), flip=True, crop_padding=4)


def build_iid_split(folder: Path, name: str, **entry: Any) -> Path:
    """Build a dataset and an iid split in `folder`, and return the split's path."""
    places = {"results": str(folder), "downloads": str(folder / "downloads"), "offline": True}
    experiment = {"dataset": name, "partition": "iid", "clients": CLIENTS}
    return build_splits({**places, "datasets": {name: entry}, "experiments": [experiment]})[0]


def endless(loader: Iterable[Any]) -> Iterator[Any]:
    while True:
        yield from loader


def drain(batches: Iterator[Any], count: int) -> Callable[[], None]:
    def work() -> None:
        for _ in islice(batches, count):
            pass

    return work


def compare_batches(work: str, baseline: str, theirs: Any, ours: Any, target: str) -> None:
    """Report the time per batch. fedpipe runs whole passes, so that its shuffles are timed too."""
    baseline_batches, our_batches = 20, 4 * len(ours)
    contenders = {
        "theirs": drain(endless(theirs), baseline_batches),
        "ours": drain(endless(ours), our_batches),
    }
    times = race(contenders, repeats=15)
    speedup(work, baseline, times["theirs"] / baseline_batches, times["ours"] / our_batches, target)


def client_loader(split: Path, **options: Any) -> fedpipe.MultiClientLoader:
    loader = fedpipe.load(split).train_loader(BATCH, **options)
    loader.set_clients([0])
    return loader


class PerSampleCifar(Dataset[Any]):
    """Loads each sample as torchvision's CIFAR10 does, which itself accepts only the real files."""

    def __init__(self, part: Part) -> None:
        assert part.images is not None and part.labels is not None
        self.images = np.ascontiguousarray(part.images.transpose(0, 2, 3, 1))
        self.labels = part.labels.tolist()
        self.transform = transforms.Compose(
            [
                transforms.RandomHorizontalFlip(),
                transforms.RandomCrop(32, padding=4),
                transforms.ToTensor(),
                transforms.Normalize(CIFAR.mean, CIFAR.std),
            ]
        )

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


def cifar_split(folder: Path) -> Path:
    rng = np.random.default_rng(0)
    parts = {
        name: Part(
            rng.integers(10, size=n), images=rng.integers(256, size=(n, 3, 32, 32), dtype="B")
        )
        for name, n in (("train", 50_000), ("test", 100))
    }
    classes = list("0123456789")
    write_data(folder / "cifar/data.h5", parts, classes, params={}, info={}, pixels=CIFAR)
    return ensure_split(folder, "cifar", {"partition": "iid", "clients": CLIENTS})


def cifar(folder: Path) -> None:
    fed = fedpipe.load(split := cifar_split(folder))
    sampler = SubsetRandomSampler(fed.split.train[0].tolist())
    theirs = DataLoader(PerSampleCifar(fed.data.parts["train"]), BATCH, sampler=sampler)
    work = "CIFAR batch of 64, augmented"
    compare_batches(work, "per-sample torchvision", theirs, client_loader(split), "20×")


def switch(folder: Path) -> None:
    fed = fedpipe.load(cifar_split(folder))
    dataset, loader = PerSampleCifar(fed.data.parts["train"]), fed.train_loader(BATCH)
    client_rows = [rows.tolist() for rows in fed.split.train]

    def theirs() -> None:
        for rows in client_rows:
            next(iter(DataLoader(dataset, BATCH, sampler=SubsetRandomSampler(rows), num_workers=1)))

    def ours() -> None:
        for client in range(CLIENTS):
            loader.set_clients([client])
            loader.next()

    times = [seconds / CLIENTS for seconds in race({"theirs": theirs, "ours": ours}).values()]
    speedup("Switch client, first CIFAR batch", "a new DataLoader, one worker", *times, "50×")


def fashion(folder: Path) -> None:
    os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "HF_HUB_OFFLINE": "1"}
    import datasets as hub
    from flwr_datasets.partitioner import IidPartitioner

    split = build_iid_split(folder, "FashionMNIST", source=str(fashion_mnist()))
    train = fedpipe.load(split).data.parts["train"]
    # A PNG for each row, as on the Hugging Face Hub, where Flower gets the dataset.
    encoded = [hub.Image().encode_example(Image.fromarray(image[0])) for image in train.images]
    features = hub.Features({"image": hub.Image(), "label": hub.ClassLabel(num_classes=10)})
    partitioner = IidPartitioner(CLIENTS)
    partitioner.dataset = hub.Dataset.from_dict({"image": encoded, "label": train.labels}, features)
    prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.2860, 0.3530)])

    def apply_transforms(batch: dict[str, Any]) -> dict[str, Any]:
        batch["image"] = [prepare(image) for image in batch["image"]]
        return batch

    partition = partitioner.load_partition(0).with_transform(apply_transforms)
    theirs = DataLoader(partition, BATCH, shuffle=True)
    work = "Fashion-MNIST batch of 64"
    compare_batches(work, "Flower Datasets' torch recipe", theirs, client_loader(split), "40×")


def start(folder: Path) -> None:
    build_iid_split(folder, "FashionMNIST", source=str(fashion_mnist()))
    (raw := folder / "torchvision/FashionMNIST/raw").mkdir(parents=True)
    for packed in fashion_mnist().glob("*.gz"):
        (raw / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))

    def ours() -> None:
        loader = fedpipe.load(folder, dataset="FashionMNIST", seed=0).train_loader(BATCH)
        loader.set_clients([0])
        loader.next()

    times = race({"theirs": lambda: datasets.FashionMNIST(folder / "torchvision"), "ours": ours})
    work = "`fedpipe.load` to the first Fashion-MNIST batch"
    speedup(work, "constructing torchvision's dataset", *times.values(), "1×")


class PerWordPairs(Dataset[Any]):
    """Loads pairs as EPISODE++ does: from a dictionary of vectors, looked up word by word."""

    def __init__(self, fed: fedpipe.Federation, container: Callable[[list[str]], Any]) -> None:
        part, words = fed.data.parts["train"], fed.data.vocab
        self.vectors = dict(zip(words, fed.data.embeddings.astype(np.float64), strict=True))
        self.fields = [[container([words[i] for i in ids]) for ids in field] for field in part.text]
        self.labels = part.labels.tolist()

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        pair = []
        for sentence in (field[index] for field in self.fields):
            vectors = np.zeros((len(sentence), 300))
            for position, word in enumerate(sentence):
                vectors[position] = self.vectors[word]
            pair.append(torch.from_numpy(vectors).float())
        return pair, torch.tensor([self.labels[index]])


def baseline_collate_pad_double(items: list[Any]) -> Any:
    padded, lengths = [], []
    for sentences in zip(*(pair for pair, _ in items), strict=True):
        lengths.append(np.array([len(sentence) for sentence in sentences]))
        batch = np.zeros((lengths[-1].max(), len(items), 300))
        for column, sentence in enumerate(sentences):
            batch[: len(sentence), column] = sentence.clone().numpy()
        padded.append(torch.from_numpy(batch).float())
    return (padded, lengths), torch.cat([label for _, label in items])


def snli_files() -> dict[str, list[str]]:
    """Return the SNLI sample's files. The sample has few training pairs, so dev stands in."""
    folder = sample("snli-infersent")
    patterns = {"train": "*.dev", "test": "*.test"}
    return {part: sorted(map(str, folder.glob(pattern))) for part, pattern in patterns.items()}


def snli(folder: Path) -> None:
    words = {w for path in sample("snli-infersent").glob("s*") for w in path.read_text().split()}
    rows = np.random.default_rng(0).integers(-999, 999, (len(words), 300)).astype(str).tolist()
    lines = (" ".join([word, *row]) for word, row in zip(sorted(words), rows, strict=True))
    (vectors := folder / "vectors.txt").write_text("\n".join(lines))
    fed = fedpipe.load(build_iid_split(folder, "SNLI", source=snli_files(), vectors=str(vectors)))
    ours = fed.train_loader(BATCH)
    ours.set_clients(range(CLIENTS))
    sampler = SubsetRandomSampler(range(len(fed.train)))
    for container, container_name, target in (np.array, "arrays", "20×"), (list, "lists", "none"):
        dataset = PerWordPairs(fed, container)
        theirs = DataLoader(dataset, BATCH, sampler=sampler, collate_fn=baseline_collate_pad_double)
        baseline = f"per-word look-up with `collate_pad_double`, sentences as {container_name}"
        compare_batches("SNLI batch of 64, as vectors", baseline, theirs, ours, target)


def main() -> None:
    benchmarks = {
        benchmark.__name__: benchmark for benchmark in (cifar, fashion, snli, switch, start)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=benchmarks)
    only = parser.parse_args().only
    for name in [only] if only else benchmarks:
        with tempfile.TemporaryDirectory() as folder:
            benchmarks[name](Path(folder))


if __name__ == "__main__":
    main()
