"""The `leaf` format: classification data in LEAF's JSON, as features, images or text."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.options import Choice, Either, Flag, Integer, ListOf, Option, Options
from fedpipe.sources.archives.members import Member, members
from fedpipe.sources.formats import leaf_json
from fedpipe.sources.formats.blocks import text_blocks
from fedpipe.sources.formats.dense.images import DECODING_OPTIONS, IMAGE_SUFFIXES
from fedpipe.sources.formats.dense.row_layout import (
    SHAPE_OPTIONS,
    RowLayout,
    are_pixels,
    infer_layout,
)
from fedpipe.sources.formats.leaf_json import LeafUser
from fedpipe.sources.parts import find_files, group_by_part
from fedpipe.sources.raw import Format, Paths, RawDataset, Rows

OPTIONS: Options = {
    "text": Option(
        Either(Flag(), Choice("characters")),
        "Whether the rows are text. With characters, each character is a token.",
        False,
    ),
    "text_fields": Option(
        ListOf(Integer(at_least=0)),
        "The index of the text in a row that is a list, counting from 0; two indices for sentence "
        "pairs. Default: the fifth of five or six fields, as in Sent140.",
    ),
    **SHAPE_OPTIONS,
    **DECODING_OPTIONS,
}

_FEMNIST = 28, 28
_SPACE = "▁"  # the token for a space, with `text: characters`

_Parts = Mapping[str, Iterable[LeafUser]]


def _is_text(options: Mapping[str, Any]) -> bool:
    if len(options["text_fields"] or ()) > 2:
        raise FedpipeError("`text_fields` must be one index, or two for sentence pairs.")
    return bool(options["text"] or options["text_fields"])


def read_leaf(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    files = group_by_part(find_files(paths, leaf_json.is_json, "LEAF files (*.json)"))
    dropped: Counter[str] = Counter()
    classes = leaf_json.class_names(chain.from_iterable(files.values()))
    parts = {
        part: _labelled(leaf_json.users(group), classes, dropped) for part, group in files.items()
    }
    return RawDataset(_blocks(paths, parts, options, dropped), classes, dropped=dropped)


def _blocks(
    paths: Paths,
    parts: dict[str, Iterator[LeafUser]],
    options: Mapping[str, Any],
    dropped: Counter[str],
) -> Iterator[Rows]:
    if _is_text(options):
        for part, users in parts.items():
            yield from text_blocks(part, _texts(users, options))
        return
    part, users = next(iter(parts.items()))
    if (first := next(users, None)) is None:
        return
    parts[part] = chain([first], users)
    if isinstance(first.x[0], str) and first.x[0].lower().endswith(IMAGE_SUFFIXES):
        yield from _image_blocks(parts, paths, options, dropped)
    else:
        yield from _numeric_blocks(parts, first, options, dropped)


def _labelled(
    users: Iterable[LeafUser], classes: list[str] | None, dropped: Counter[str]
) -> Iterator[LeafUser]:
    """Yield the users with class names as labels, and without their unlabelled rows."""
    for user in users:
        labels = [y[0] if isinstance(y, list) and len(y) == 1 else y for y in user.y]
        for label in labels:
            if isinstance(label, list | dict) or (isinstance(label, float) and label % 1):
                raise user.make_error(
                    f"the label {str(label)[:40]} is not a class. Only classification data, with a "
                    'name or a whole number for each "y", can be read.'
                )
        kept = [row for row, label in enumerate(labels) if label not in (None, "")]
        dropped["no label"] += len(labels) - len(kept)
        if kept:
            x, y = (
                [user.x[row] for row in kept],
                [_class_name(labels[row], classes, user) for row in kept],
            )
            yield LeafUser(user.name, x, y, user.member)


def _class_name(label: Any, classes: list[str] | None, user: LeafUser) -> str:
    if classes is None or isinstance(label, str):
        return str(label)
    if not 0 <= label < len(classes):
        raise user.make_error(
            f'the label {label} is not an index of "classes", which counts from 0 to '
            f"{len(classes) - 1}. Correct that list, or remove it."
        )
    return classes[int(label)]


def _texts(users: Iterable[LeafUser], options: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    for user in users:
        for row, label in zip(user.x, user.y, strict=True):
            fields = row if isinstance(row, list) else [row]
            indices = options["text_fields"] or {1: [0], 5: [4], 6: [4]}.get(len(fields), [])
            texts = [fields[index] for index in indices if index < len(fields)]
            if not indices or sum(isinstance(text, str) for text in texts) < len(indices):
                raise user.make_error(
                    f"found no text in the row {str(row)[:80]}. Set `text_fields` to its index, "
                    "counting from 0; or, if the rows are numbers, remove `text`."
                )
            if options["text"] == "characters":
                texts = [" ".join(text.replace(" ", _SPACE)) for text in texts]
            yield label, user.name, *texts


def _numeric_blocks(
    parts: _Parts, first: LeafUser, options: Mapping[str, Any], dropped: Counter[str]
) -> Iterator[Rows]:
    """Yield a block of images or features for each user.

    The first user's rows determine shape and pixel scale, so that the files are read only once.
    """
    sample = _array(first)
    max_value = 1 if are_pixels(sample, 1) else 255
    is_femnist = sample.shape[1:] == (math.prod(_FEMNIST),) and max_value == 1
    shape = options["shape"] or (_FEMNIST if is_femnist else None)
    try:
        layout = infer_layout(sample.shape[1:], shape, options["channel_axis"])
    except FedpipeError as error:
        raise first.make_error(str(error)) from error
    for part, users in parts.items():
        for user in users:
            values = _array(user)
            if values.shape[1:] != sample.shape[1:]:
                raise user.make_error(
                    f"rows have the shape {list(values.shape[1:])}, but the first user's have "
                    f"{list(sample.shape[1:])}. All rows need the same."
                )
            yield _numeric_rows(part, user, values, layout, max_value, dropped)


def _numeric_rows(
    part: str,
    user: LeafUser,
    values: np.ndarray,
    layout: RowLayout,
    max_value: int,
    dropped: Counter[str],
) -> Rows:
    if layout.is_image:
        try:
            return Rows(part, user.y, [user.name] * len(values), layout.images(values, max_value))
        except FedpipeError as error:
            raise user.make_error(str(error)) from error
    features = layout.features(values)
    kept = np.flatnonzero(np.isfinite(features).all(axis=1))
    dropped["a feature is not a finite number"] += len(features) - len(kept)
    labels = [user.y[row] for row in kept]
    return Rows(part, labels, [user.name] * len(kept), features=features[kept])


def _array(user: LeafUser) -> np.ndarray:
    """Return a user's inputs as a float64 array of shape (rows, *row_shape)."""
    row = user.x[0]
    if any(isinstance(field, str) for field in (row if isinstance(row, list) else [row])):
        raise user.make_error(
            "the rows are text. Add `text: true`, or `text: characters` for next-character data "
            "such as Shakespeare."
        )
    try:
        values = np.array(user.x, np.float64)
    except (ValueError, TypeError) as error:
        raise user.make_error('the rows of "x" are not lists of numbers of one length.') from error
    if not values.size:
        raise user.make_error('the rows of "x" are empty.')
    return values


def _image_blocks(
    parts: _Parts, paths: Paths, options: Mapping[str, Any], dropped: Counter[str]
) -> Iterator[Rows]:
    """Yield blocks for rows that name image files anywhere in the source, as CelebA's do."""
    from fedpipe.sources.formats.dense.image_decoder import decode_images

    all_paths = dict.fromkeys(chain.from_iterable(paths.values()))
    files: dict[str, list[Member]] = {}
    for member in members(all_paths, lambda member: member.basename.endswith(IMAGE_SUFFIXES)):
        files.setdefault(member.basename, []).append(member)

    def find_image(user: LeafUser, name: object) -> Member:
        same = files.get(str(name).rpartition("/")[2].lower(), [])
        if len(same) > 1:
            same = [member for member in same if f"/{member.name}".endswith(f"/{name}")]
        if len(same) != 1:
            raise user.make_error(
                f"`source` must hold exactly one image {name!r}. Let it name the folder above "
                "both the JSON files and the images."
            )
        return same[0]

    images = {
        part: [
            (y, user.name, find_image(user, x))
            for user in users
            for x, y in zip(user.x, user.y, strict=True)
        ]
        for part, users in parts.items()
    }
    yield from decode_images(images, options, dropped)


LEAF = Format(read_leaf, OPTIONS, _is_text)
