"""Frozen encoders and LoRA: beside sentence-transformers, timm and the usual peft loop.

    python -m benchmarks.pretrained --banking FOLDER --snli ZIP --cifar TAR

FOLDER has Banking77's train.csv and test.csv, and the other two are the official archives.
"""

import argparse
import csv
import json
import logging
import re
import shutil
import statistics
import tempfile
import threading
import zipfile
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import fedpipe
from benchmarks.measure import in_new_process, race, row, speedup
from benchmarks.pretrained_baselines import peft_rounds, timm_features
from fedpipe.training import run

MINILM, RESNET = "sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"
_PAIRS, _IMAGES = 5000, 1500
_LORA = {"model": MINILM, "lora_rank": 8, "local_opt": "adamw", "lr": 1e-3, "progress": False}
_CLIENTS, _STEPS, _BATCH = 10, 4, 32


def built(folder: Path, dataset: dict[str, Any], clients: int = 2) -> fedpipe.Federation:
    """Build from nothing: reading the source, loading the model and writing data.h5 all count."""
    shutil.rmtree(folder / "results", ignore_errors=True)
    config = {"results": str(folder / "results"), "datasets": {"d": dataset}, "offline": True}
    [split] = fedpipe.build_splits(config | {"experiments": [{"dataset": "d", "clients": clients}]})
    return fedpipe.load(split)


def _banking(folder: Path) -> dict[str, Any]:
    source = {part: str(folder / f"{part}.csv") for part in ("train", "test")}
    return {"format": "table", "source": source, "text": "text", "label": "category"}


def _read_csv(path: Path | str) -> list[dict[str, str]]:
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def _write_csv(path: Path, rows: list[dict[str, str]]) -> str:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return str(path)


def _text_row(work: str, folder: Path, dataset: Any, texts: list[str], target: str) -> None:
    from sentence_transformers import SentenceTransformer

    def theirs() -> None:
        SentenceTransformer(MINILM, device="cpu", local_files_only=True).encode(texts)

    ours = partial(built, folder, dataset | {"encoder": MINILM, "resources": {"gpus": 0}})
    seconds = race({"theirs": theirs, "ours": ours}, repeats=3)
    speedup(work, "`SentenceTransformer.encode`", seconds["theirs"], seconds["ours"], target)


def banking_row(folder: Path, given: argparse.Namespace) -> None:
    dataset = _banking(given.banking)
    texts = [line["text"] for path in dataset["source"].values() for line in _read_csv(path)]
    _text_row(f"Encoding Banking77, {len(texts):,} texts", folder, dataset, texts, "1.15×")


def snli_row(folder: Path, given: argparse.Namespace) -> None:
    keys = "sentence1", "sentence2", "gold_label"
    with zipfile.ZipFile(given.snli).open("snli_1.0/snli_1.0_dev.jsonl") as lines:
        pairs = [{key: json.loads(line)[key] for key in keys} for line in islice(lines, _PAIRS)]
    source = _write_csv(folder / "pairs.csv", pairs)
    dataset = {"format": "table", "source": source, "text": [*keys[:2]], "label": keys[2]}
    texts = [pair[key] for key in keys[:2] for pair in pairs]
    work = f"Encoding {len(pairs):,} SNLI pairs, {len({*texts}):,} distinct texts"
    _text_row(work, folder, dataset, texts, "1.8×")


def cifar_row(folder: Path, given: argparse.Namespace) -> None:
    parts = built(folder, {"base": "CIFAR10", "source": str(given.cifar)}).data.parts.values()
    images = np.concatenate([part.images[:_IMAGES] for part in parts])[:_IMAGES]
    labels = np.concatenate([part.labels[:_IMAGES] for part in parts])[:_IMAGES]
    np.savez(folder / "images.npz", x=images, y=labels)
    dataset = {"format": "arrays", "source": str(folder / "images.npz"), "encoder": RESNET}
    contenders = {
        f"batches of {batch}, {workers} workers": partial(
            timm_features, RESNET, images, batch, workers
        )
        for batch, workers in ((8, 0), (32, 0), (32, 2))
    }
    ours = partial(built, folder, dataset | {"resources": {"gpus": 0}})
    seconds = race(contenders | {"ours": ours}, repeats=3)
    best = min(contenders, key=seconds.__getitem__)
    work = f"Encoding {len(images):,} CIFAR-10 images, resnet18"
    speedup(work, f"timm's best `DataLoader` ({best})", seconds[best], seconds["ours"], "1.15×")


def lora_row(folder: Path, given: argparse.Namespace) -> None:
    fed = built(folder, _small_test(folder, given) | {"tokenizer": MINILM}, _CLIENTS)
    flags = _LORA | {"local_steps": _STEPS, "batch_size": _BATCH, "device": "cpu", "rounds": 2}
    ours, theirs = [], []
    for seed in range(3):
        ours += [line["seconds"] for line in run(fed, **flags, seed=seed, eval_every=9).metrics]
        theirs += peft_rounds(MINILM, fed, 2, _STEPS, _BATCH)
    work = f"LoRA round on Banking77, {_CLIENTS} clients of {_STEPS} steps"
    speedup(work, "the usual peft loop", *map(statistics.median, (theirs, ours)), "1.8×")


def _small_test(folder: Path, given: argparse.Namespace) -> dict[str, Any]:
    """Banking77 with a tenth of its test rows, since evaluating is not what is measured."""
    dataset = _banking(given.banking)
    test = _write_csv(folder / "test.csv", _read_csv(dataset["source"]["test"])[::10])
    return dataset | {"source": dataset["source"] | {"test": test}}


def memory_rows(folder: Path, given: argparse.Namespace) -> None:
    rows, peaks = _read_csv(given.banking / "train.csv"), []
    for copies in (1, 10):
        distinct = [one | {"text": f"{one['text']} {n}"} for n in range(copies) for one in rows]
        source = _write_csv(folder / "rows.csv", distinct)
        dataset = _banking(folder) | {"source": source, "encoder": MINILM}
        peaks.append(_peak_alone(partial(_build_only, folder, dataset)))
    _memory_row(f"Memory of encoding {10 * len(rows):,} texts", f"{len(rows):,}", peaks, "the same")
    peaks = []
    for clients in (2, 100):
        fed = built(folder, _small_test(folder, given) | {"tokenizer": MINILM}, clients)
        flags = _LORA | {"rounds": 100 // clients, "local_steps": 1, "eval_every": 99}
        peaks.append(_peak_alone(partial(_run_only, fed.split.path, flags)))
    _memory_row("Memory of LoRA, 100 clients", "2", peaks, "one base (0.09 GB)")


def _build_only(folder: Path, dataset: dict[str, Any]) -> None:
    built(folder, dataset)


def _run_only(split: Path, flags: dict[str, Any]) -> None:
    run(split, device="cpu", **flags)


def _memory_row(work: str, smaller: str, peaks: list[float], target: str) -> None:
    small, large = peaks
    row(work, f"{smaller}: {small:.2f} GB", f"{large:.2f} GB", f"{large / small:.2f}×", target)


def _peak_alone(work: Callable[[], None]) -> float:
    return in_new_process(_peak_without_files, work)


def _peak_without_files(work: Callable[[], None]) -> float:
    """Return the GB of resident memory that no file backs. Linux keeps no peak, so it is polled."""
    logging.disable(logging.WARNING)
    done, peaks = threading.Event(), [0]

    def watch() -> None:
        while not done.wait(0.01):
            (now,) = re.findall(r"RssAnon:\s*(\d+) kB", Path("/proc/self/status").read_text())
            peaks[0] = max(peaks[0], int(now))

    threading.Thread(target=watch, daemon=True).start()
    work()
    done.set()
    return peaks[0] * 1024 / 1e9


ROWS = {
    "banking": banking_row,
    "snli": snli_row,
    "cifar": cifar_row,
    "lora": lora_row,
    "memory": memory_rows,
}


def main() -> None:
    from fedpipe.pretrained.fetch import fetch_model

    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("banking", "snli", "cifar"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=[*ROWS])
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    for model in (MINILM, RESNET):
        fetch_model(model)
    for name in given.only:
        with tempfile.TemporaryDirectory() as folder:
            ROWS[name](Path(folder), given)


if __name__ == "__main__":
    main()
