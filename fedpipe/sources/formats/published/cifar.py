"""The `cifar10` and `cifar100` formats, each in the binary and the Python layout."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.options import Option
from fedpipe.sources.archives.members import Member, is_archive, unpacked
from fedpipe.sources.archives.memory import capped
from fedpipe.sources.formats.published.pickles import unpickle_arrays
from fedpipe.sources.parts import find_files, group_by_part, unique_file
from fedpipe.sources.raw import WHOLE, Format, Paths, RawDataset, Rows, never_text
from fedpipe.store.data import Pixels

_SHAPE = 3, 32, 32  # planar: all red, then all green, then all blue
_IMAGE_BYTES = 3072

_CIFAR10_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"
_FINE_CLASSES = """
    apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus butterfly
    camel can castle caterpillar cattle chair chimpanzee clock cloud cockroach couch crab crocodile
    cup dinosaur dolphin elephant flatfish forest fox girl hamster house kangaroo keyboard lamp
    lawn_mower leopard lion lizard lobster man maple_tree motorcycle mountain mouse mushroom
    oak_tree orange orchid otter palm_tree pear pickup_truck pine_tree plain plate poppy porcupine
    possum rabbit raccoon ray road rocket rose sea seal shark shrew skunk skyscraper snail snake
    spider squirrel streetcar sunflower sweet_pepper table tank telephone television tiger tractor
    train trout tulip turtle wardrobe whale willow_tree wolf woman worm
"""
_COARSE_CLASSES = """
    aquatic_mammals fish flowers food_containers fruit_and_vegetables household_electrical_devices
    household_furniture insects large_carnivores large_man-made_outdoor_things
    large_natural_outdoor_scenes large_omnivores_and_herbivores medium_mammals
    non-insect_invertebrates people reptiles small_mammals trees vehicles_1 vehicles_2
"""


@dataclass(frozen=True)
class _CifarSpec:
    title: str
    files: Mapping[str, str]  # each batch's part, by its file name without .bin
    label_keys: tuple[str, ...]  # of a pickle, and in the order of a binary row's first bytes
    pixels: Pixels


_CIFAR10 = _CifarSpec(
    "CIFAR-10",
    {f"data_batch_{number}": "train" for number in range(1, 6)} | {"test_batch": "test"},
    ("labels",),
    Pixels((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616), flip=True, crop_padding=4),
)
_CIFAR100 = _CifarSpec(
    "CIFAR-100",
    {"train": "train", "test": "test"},
    ("coarse_labels", "fine_labels"),
    Pixels((0.5071, 0.4866, 0.4409), (0.2673, 0.2564, 0.2762), flip=True, crop_padding=4),
)


def read_cifar10(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    return RawDataset(_blocks(paths, _CIFAR10, "labels"), _CIFAR10_CLASSES.split(), _CIFAR10.pixels)


def read_cifar100(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    names = _FINE_CLASSES if options["labels"] == "fine" else _COARSE_CLASSES
    blocks = _blocks(paths, _CIFAR100, f"{options['labels']}_labels")
    return RawDataset(blocks, names.split(), _CIFAR100.pixels)


def _blocks(paths: Paths, spec: _CifarSpec, key: str) -> Iterator[Rows]:
    what = f"{spec.title} batches ({', '.join(spec.files)})"
    found = find_files(paths, lambda member: _stem(member.name) in spec.files, what)
    found = {part: _one_layout(group) for part, group in found.items()}
    missing = set(spec.files) - {_stem(member.name) for member in found.get(WHOLE, ())}
    for path in paths.get(WHOLE, ()):
        if missing and (path.is_dir() or is_archive(path.name)):
            raise FedpipeError(f"{path} lacks {min(missing)}. Unpack or download it again.")
    parts = group_by_part(found, lambda name: spec.files.get(_stem(name)))
    # The official archives are not in order, and the whole dataset is small enough to hold.
    stored = sorted((file for group in parts.values() for file in group), key=lambda m: m.position)
    batches = {member: _batch(member, spec, key) for member in stored}
    for part, group in parts.items():
        for member in group:
            labels, images = batches[member]
            if part != WHOLE and len(labels) != len(batches[group[0]][0]) and WHOLE in paths:
                raise FedpipeError(
                    f"{member.label} and {group[0].label} hold different numbers of images, so "
                    "one is cut short. Unpack or download them again."
                )
            yield Rows(part, labels, images=images)


def _stem(name: str) -> str:
    return unpacked(name.rpartition("/")[2].lower()).removesuffix(".bin")


def _is_binary(member: Member) -> bool:
    return member.basename.endswith(".bin")


def _one_layout(group: Sequence[Member]) -> list[Member]:
    """Return one file for each batch, and prefer the binary file to the pickle."""
    by_stem = defaultdict(list)
    for member in group:
        by_stem[_stem(member.name)].append(member)
    return [
        unique_file(list(filter(_is_binary, same)) or same, stem) for stem, same in by_stem.items()
    ]


def _batch(member: Member, spec: _CifarSpec, key: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a batch's labels, (rows,), and its uint8 images, (rows, 3, 32, 32)."""
    if _is_binary(member):
        with member.open() as stream, capped(member, spec.title):
            data = stream.read()
        width = len(spec.label_keys) + _IMAGE_BYTES
        if not data or len(data) % width:
            raise FedpipeError(
                f"{member.label} has {len(data):,} bytes, which is no whole number of "
                f"{spec.title} rows of {width:,}. Check the dataset, or download it again."
            )
        rows = np.frombuffer(data, np.uint8).reshape(-1, width)
        labels, pixels = rows[:, spec.label_keys.index(key)], rows[:, -_IMAGE_BYTES:]
    else:
        labels, pixels = unpickle_arrays(member, (key, "data"))
        if pixels.dtype != np.uint8 or pixels.shape != (labels.size, _IMAGE_BYTES):
            raise FedpipeError(
                f"{member.label} holds {labels.size:,} labels and {pixels.dtype} data of shape "
                f"{pixels.shape}, not {_IMAGE_BYTES:,} bytes for each label. Download it again."
            )
    return labels.ravel(), pixels.reshape(-1, *_SHAPE)


_LABELS = Option(Literal["fine", "coarse"], "The 100 classes, or their 20 groups.", "fine")

CIFAR10 = Format(read_cifar10, {}, never_text)
CIFAR100 = Format(read_cifar100, {"labels": _LABELS}, never_text)
