"""Describing a dataset or a split in a few lines of text."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.partition.strata import label_flags, strata_of
from fedpipe.store.artifact import Artifact
from fedpipe.store.data import NUMERIC_TASKS, TABLE_COUNTS, DataFile, Part
from fedpipe.store.ragged import Ragged
from fedpipe.store.split import SplitFile
from fedpipe.store.vocabulary import StoredVocabulary

_Field = tuple[str, str]  # the name and the text of one printed line

_TINY_CLIENT_ROWS = 10
_MAX_ITEMS = 12
_MAX_WORDS = 40
_TASKS = {"language_model": "running text", "translation": "translations", "dialogue": "dialogues"}
_OUTPUTS = {"regression": "target(s) of a regression", "multilabel": "labels, several to a row"}
_OUTPUTS |= {"survival": "targets: a time and an event", "segmentation": "classes in masks"}


def describe(path: str | Path) -> str:
    """Return what `fedpipe inspect` prints for a data.h5, its folder, or a split."""
    path = Path(path)
    if path.is_dir():
        path = _artifact_in(path)
    artifact = Artifact(path)
    if artifact.kind == DataFile.KIND:
        lines = _dataset_fields(DataFile(path))
    elif artifact.kind == SplitFile.KIND:
        lines = _split_fields(SplitFile(path))
    else:
        raise FedpipeError(f"{path} is a {artifact.kind} file. Inspect a data.h5 or a split.")
    rows = [("file", str(path)), *lines, ("digest", artifact.digest)]
    return "\n".join(f"{name:<20}{_printable(text)}" for name, text in rows)


def _artifact_in(folder: Path) -> Path:
    if (data := folder / "data.h5").is_file():
        return data
    found = sorted(
        [*folder.glob("*/data.h5"), *folder.glob("seed-*.h5"), *folder.glob("*/seed-*.h5")]
    )
    hint = f", such as {_join_first(map(str, found), 3)}" if found else ""
    raise FedpipeError(f"{folder} holds no data.h5. Name a dataset or a split{hint}.")


def _dataset_fields(data: DataFile) -> Iterator[_Field]:
    train = data.parts["train"]
    yield "dataset", f"{data.params.get('dataset', '?')}: {_content(data)}"
    yield "rows", ", ".join(f"{name} {len(part):,}" for name, part in data.parts.items())
    if names := data.info.get("feature_names"):
        yield "features", _join_first(map(repr, names), _MAX_ITEMS)
    if data.task in NUMERIC_TASKS:
        yield "training targets", _target_ranges(data.classes, train.labels)
    elif data.classes:
        yield "training labels", _label_counts(data.classes, label_flags(data, train))
    masks = train.labels if data.task == "segmentation" else ()
    if ignored := sum(np.count_nonzero(mask >= len(data.classes)) for mask in masks):
        yield "ignored pixels", f"{ignored:,} in train ({ignored / train.labels.size:.1%})"
    if groups := [f"{name!r} ({len(values):,} values)" for name, values in data.groups.items()]:
        yield "groups", _join_first(groups, _MAX_ITEMS)
    if train.users is not None:
        rows = np.bincount(train.users)
        yield (
            "training users",
            f"{np.count_nonzero(rows):,}; rows each: {_size_range(rows[rows > 0])}",
        )
    yield from _common_fields(data, 0)


def _common_fields(data: DataFile, first_row: int) -> Iterator[_Field]:
    """Yield the lines about the data that are shown for both a dataset and its splits."""
    yield "first example", _example(data, first_row)
    if coverage := data.info.get("coverage"):
        yield "coverage", f"{coverage['tokens']:.1%} of tokens, {coverage['types']:.1%} of words"
        missing = [f"{word!r} {count:,}" for word, count in coverage["missing"][:_MAX_ITEMS]]
        yield "missing words", ", ".join(missing) or "none"
    for key in ("encoder", "tokenizer"):
        if "commit" in data.info and data.params.get(key):
            yield (
                key,
                "@".join(filter(None, [data.params[key].partition("@")[0], data.info["commit"]])),
            )
    if cut := data.info.get("texts_cut"):
        yield "texts cut", f"{cut:,}"
    for key in TABLE_COUNTS:
        if counts := data.info.get(key):
            by_column = (f"{name!r} {cells:,}" for name, cells in counts.items())
            yield key.replace("_", " "), _join_first(by_column, _MAX_ITEMS)
    yield "dropped at source", _reasons(data.info.get("dropped", {}))
    train, test = data.parts["train"], data.parts["test"]
    repeats = np.isin(_row_hashes(test), _row_hashes(train))
    first = f", first test row {repeats.argmax()}" if repeats.any() else ""
    yield "in train and test", f"{repeats.sum():,} of {len(test):,} test rows{first}"
    for warning in data.warnings:
        yield "warning", warning


def _split_fields(split: SplitFile) -> Iterator[_Field]:
    sizes, test_sizes, info = split.train.sizes, split.test.sizes, split.info
    yield "settings", _settings(split.settings)
    if info.get("found"):
        yield "target reached at", _settings(info["found"])
    yield "clients", f"{len(sizes):,}"
    yield "training rows", f"{sizes.sum():,}; each: {_size_range(sizes)}"
    rule = f", {info['test_sets']}" if "test_sets" in info else ""
    yield "test rows", f"{test_sizes.sum():,}{rule}; each: {_size_range(test_sizes)}"
    yield "validation rows", f"{len(split.val):,} of the {split.val_part} part"
    if len(split.server):
        yield "server's rows", f"{len(split.server):,}"
    skew = info.get("skew", {})
    if split.strata:
        yield "skewed by", split.strata.title
    if "hellinger" in skew:
        for key, name in ("hellinger", "Hellinger"), ("jensen_shannon", "Jensen-Shannon"):
            yield name, f"{skew[key]:.3f} (IID at these sizes: {skew[f'iid_{key}']:.3f})"
        yield "labels a client", f"{skew['labels_per_client']:.2f}"
    if "label_hellinger" in skew:
        yield "Hellinger of labels", f"{skew['label_hellinger']:.3f}"
    if split.rotation and "rotation_gap" in skew:
        gap = f"{skew['rotation_gap']:.1f}° between two clients on average"
        groups = f" in {count:,} groups" if (count := split.rotation.groups) else ""
        yield "rotation", f"0° to {split.rotation.angles(len(sizes))[-1]:g}°{groups}, {gap}"
    if noise := split.label_noise:
        noisy = np.bincount(split.train.owners, np.isin(split.train.values, noise.rows)) > 0
        yield "label noise", f"{len(noise.rows):,} training rows; clients: {_list_clients(noisy)}"
    if skew:
        yield "Gini of sizes", f"{skew['size_gini']:.3f}"
    yield (
        "tiny clients",
        f"under {_TINY_CLIENT_ROWS} training rows: {_list_clients(sizes < _TINY_CLIENT_ROWS)}",
    )
    yield "", f"without test rows: {_list_clients(test_sizes == 0)}"
    yield "moved for min_size", f"{info.get('moved', 0):,}"
    yield "in no client", f"training rows: {_reasons(info.get('dropped', {}))}"
    yield "", f"test rows: {_reasons(info.get('test_dropped', {}))}"
    try:
        data = split.open_data()
    except FedpipeError as error:
        yield "data", str(error)
    else:
        yield "data", f"{data.path}: {_content(data)}"
        if (strata := strata_of(split, data)).names:
            if split.params.get("long_tail"):
                kept = data.parts["train"].labels[split.train.values]
                yield "long tail", _label_counts(data.classes, kept)
            yield "client 0", _label_counts(strata.names, strata.rows["train"][split.train[0]])
        yield from _common_fields(data, int(split.train.values[0]))


def _content(data: DataFile) -> str:
    train = data.parts["train"]
    if train.images is not None:
        content = f"images of {'×'.join(map(str, train.images.shape[1:]))}"
    elif train.features is not None:
        content = f"{train.features.shape[1]:,} features"
    else:
        kind = _TASKS.get(data.task, "sentences" if len(train.text) == 1 else "sentence pairs")
        vocabularies = dict.fromkeys(map(data.vocabulary, range(len(train.text))))
        content = f"{kind}, {' and '.join(map(_vocabulary, vocabularies))}"
    outputs = _OUTPUTS.get(data.task, "classes")
    return (
        f"{content}, {len(data.classes):,} {outputs}" if data.classes else f"{content}, no labels"
    )


def _vocabulary(vocab: StoredVocabulary) -> str:
    vectors = "no vectors" if vocab.vectors is None else f"vectors of {vocab.vectors.shape[1]}"
    return f"{len(vocab.itos):,} words ({vectors})"


def _example(data: DataFile, row: int) -> str:
    train = data.parts["train"]
    if train.images is not None:
        image = train.images[row]
        content = f"pixels {image.min()} to {image.max()}, mean {image.mean():.1f}"
    elif train.features is not None:
        content = _join_first((f"{value:g}" for value in train.features[row]), _MAX_ITEMS)
    else:
        content = " | ".join(
            _join_first(
                (data.vocabulary(field).itos[token] for token in text[row]), _MAX_WORDS, " "
            )
            for field, text in enumerate(train.text)
        )
    about = f"row {row}"
    if data.classes:
        about += f", {_label_of(data, train.labels[row])}"
    if train.users is not None and data.user_names:
        about += f", user {data.user_names[train.users[row]]!r}"
    return f"{about}: {content}"


def _label_of(data: DataFile, label: np.ndarray) -> str:
    if data.task in NUMERIC_TASKS:
        return f"target {_join_first((f'{value:g}' for value in label), _MAX_ITEMS, ' ')}"
    if label.ndim:
        present = np.flatnonzero(label) if label.ndim == 1 else np.unique(label)
        names = (repr(data.classes[k]) for k in present if k < len(data.classes))
        return f"labels {_join_first(names, _MAX_ITEMS, ' ') or 'none'}"
    return f"label {data.classes[label]!r}"


def _target_ranges(names: list[str], targets: np.ndarray) -> str:
    ranges = (
        f"{name!r} {values.min():g} to {values.max():g}, mean {values.mean(dtype=np.float64):g}"
        for name, values in zip(names, targets.T, strict=True)
    )
    return _join_first(ranges, _MAX_ITEMS, "; ")


def _row_hashes(part: Part) -> np.ndarray:
    """Return a 64-bit hash of each row's input, without its label, shape `(rows,)`."""
    dense = part.images if part.images is not None else part.features
    columns = [_row_bytes(text) for text in part.text] if dense is None else [map(bytes, dense)]
    return np.fromiter(map(hash, zip(*columns, strict=True)), np.int64, len(part))


def _row_bytes(text: Ragged) -> Iterator[bytes]:
    tokens, offsets = text.values.data, text.offsets.data
    return (tokens[offsets[row] : offsets[row + 1]].tobytes() for row in range(len(text)))


def _label_counts(classes: list[str], labels: np.ndarray) -> str:
    counts = np.bincount(labels) if labels.ndim == 1 else labels.sum(0, dtype=np.int64)
    return _join_first(
        (f"{classes[k]!r} {counts[k]:,}" for k in np.flatnonzero(counts)), _MAX_ITEMS
    )


def _list_clients(mask: np.ndarray) -> str:
    numbers = np.flatnonzero(mask)
    which = _join_first(map(str, numbers), 6)
    return f"{len(numbers):,} (client {which})" if len(numbers) else "none"


def _size_range(sizes: np.ndarray) -> str:
    return f"least {sizes.min():,}, median {np.median(sizes):,.10g}, most {sizes.max():,}"


def _reasons(dropped: Mapping[str, int]) -> str:
    return ", ".join(f"{rows:,} ({reason})" for reason, rows in dropped.items()) or "none"


def _settings(params: Mapping[str, Any]) -> str:
    texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in params.items()}
    return ", ".join(f"{key}={value:.64}" for key, value in texts.items())


def _join_first(items: Iterable[str], limit: int, separator: str = ", ") -> str:
    """Join the first `limit` items, and add "..." if there are more."""
    shown = list(islice(items, limit + 1))
    return separator.join(shown if len(shown) <= limit else [*shown[:limit], "..."])


def _printable(text: str) -> str:
    """Escape control characters, so that a label or a tweet cannot move the terminal's cursor."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
