"""Bucketed text batches, against torchtext 0.6.0's BucketIterator.

    python -m benchmarks.batching

Real corpora from FEDPIPE_SHARED: SNLI's dev pairs and TREC's training questions. Each side makes a
whole shuffled pass of ids and lengths in buckets of 64, from text that is already tokenized.
Shuffling and sorting are timed.
"""

import tempfile
from pathlib import Path
from typing import Any

from torchtext import data

import fedpipe
from benchmarks.measure import race, row, speedup
from tests.data.corpora import corpus_split

BATCH = 64


def bucket_iterator(fed: fedpipe.Federation) -> Any:
    """Return torchtext's iterator over the tokens of `fed`.

    torchtext sorts its pools only with `sort_within_batch`.
    """
    part, words = fed.data.parts["train"], fed.data.vocabulary().itos
    text, label = data.Field(include_lengths=True), data.LabelField()
    names = [f"text{k}" for k in range(len(part.text))]
    fields = [*((name, text) for name in names), ("label", label)]
    columns = [[[words[token] for token in ids] for ids in field] for field in part.text]
    rows = zip(*columns, part.labels.tolist(), strict=True)
    dataset = data.Dataset([data.Example.fromlist(values, fields) for values in rows], fields)
    text.build_vocab(dataset)
    label.build_vocab(dataset)

    def by_pair(example: Any) -> int:
        return data.interleave_keys(len(example.text0), len(example.text1))

    key = by_pair if len(names) == 2 else lambda example: len(example.text0)
    return data.BucketIterator(dataset, BATCH, sort_key=key, sort_within_batch=True)


def all_clients_loader(fed: fedpipe.Federation, **options: Any) -> fedpipe.MultiClientLoader:
    loader = fed.train_loader(BATCH, **options)
    loader.set_clients(range(fed.num_clients))
    return loader


def compare_speed(name: str, fed: fedpipe.Federation) -> None:
    theirs, ours = bucket_iterator(fed), all_clients_loader(fed, bucket=True, longest_first=True)
    times = race({"theirs": lambda: sum(1 for _ in theirs), "ours": lambda: sum(1 for _ in ours)})
    speedup(f"A pass over {name} in buckets of 64", "BucketIterator", *times.values(), "10×")


def padding_fraction(fed: fedpipe.Federation, bucket: bool) -> float:
    batches = [x for x, _ in all_clients_loader(fed, bucket=bucket)]
    tokens = sum(int(field.sum()) for _, lengths in batches for field in lengths)
    return 1 - tokens / sum(field.numel() for ids, _ in batches for field in ids)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        snli = fedpipe.load(corpus_split(Path(folder, "snli"), "snli", marks="both"))
        compare_speed("SNLI pairs", snli)
        compare_speed("TREC questions", fedpipe.load(corpus_split(Path(folder, "trec"), "trec")))
        plain, bucketed = (f"{padding_fraction(snli, bucket):.1%}" for bucket in (False, True))
        work = "Padding on SNLI pairs in batches of 64"
        row(work, f"without buckets: {plain}", bucketed, bucketed, "under 16%")


if __name__ == "__main__":
    main()
