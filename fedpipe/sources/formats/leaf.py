"""The `leaf` format: labelled data in LEAF's JSON, as features, images or text."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, groupby
from typing import Any, Literal

import numpy as np

from fedpipe.errors import FedpipeError, error_context
from fedpipe.options import NonNegativeInt, Option, Options
from fedpipe.sources.archives.members import Member, members
from fedpipe.sources.archives.signatures import IMAGE_SUFFIXES
from fedpipe.sources.formats import leaf_json
from fedpipe.sources.formats.blocks import text_blocks
from fedpipe.sources.formats.dense.images import DECODING_OPTIONS
from fedpipe.sources.formats.dense.pixel_range import PixelRange
from fedpipe.sources.formats.dense.row_layout import SHAPE_OPTIONS, are_pixels, infer_layout
from fedpipe.sources.formats.gaps import GAP_OPTIONS, usable_rows
from fedpipe.sources.formats.leaf_json import LeafUser
from fedpipe.sources.formats.text_file import TextFile
from fedpipe.sources.names import class_name
from fedpipe.sources.parts import find_files, group_by_part
from fedpipe.sources.raw import Format, Paths, RawDataset, Rows

OPTIONS: Options = {
    "text": Option(
        bool | Literal["characters"],
        "Whether the rows are text. With characters, each character is a token.",
        False,
    ),
    "text_fields": Option(
        list[NonNegativeInt],
        "The index of the text in a row that is a list, counting from 0; two indices for sentence "
        "pairs. Default: the fifth of five or six fields, as in Sent140.",
    ),
    **SHAPE_OPTIONS,
    **DECODING_OPTIONS,
    **GAP_OPTIONS,
}

_FEMNIST = 28, 28
_SPACE = "▁"  # the token for a space, with `text: characters`

# Each call starts reading the users of every part afresh, and counts dropped rows in its argument.
_Parts = Callable[[Counter[str]], Iterator[tuple[str, LeafUser]]]


def _is_text(options: Mapping[str, Any]) -> bool:
    if len(options["text_fields"] or ()) > 2:
        raise FedpipeError("`text_fields` must be one index, or two for sentence pairs.")
    return bool(options["text"] or options["text_fields"])


def read_leaf(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    files = group_by_part(find_files(paths, leaf_json.is_json, "LEAF files (*.json)"))
    classes = leaf_json.class_names(chain.from_iterable(files.values()))

    def parts(dropped: Counter[str]) -> Iterator[tuple[str, LeafUser]]:
        for part, group in files.items():
            for user in leaf_json.users(group):
                kept = [row for row, y in enumerate(user.y) if y not in (None, "", [None], [""])]
                dropped["no label"] += len(user.y) - len(kept)
                raw.labels_are_text |= any(isinstance(user.y[row], str) for row in kept)
                labels = [_label(user.y[row], classes, user, options["task"]) for row in kept]
                if kept:
                    yield part, LeafUser(user.name, [user.x[r] for r in kept], labels, user.member)

    def blocks() -> Iterator[Rows]:
        if _is_text(options):
            for part, pairs in groupby(parts(raw.dropped), key=lambda pair: pair[0]):
                yield from text_blocks(part, _texts((user for _, user in pairs), options))
        elif (first := next((user for _, user in parts(Counter())), None)) is None:
            yield from (Rows(part, []) for part, _ in parts(raw.dropped))
        elif isinstance(first.x[0], str) and first.x[0].lower().endswith(IMAGE_SUFFIXES):
            yield from _image_blocks(parts, paths, options, raw.dropped)
        else:
            yield from _numeric_blocks(parts, first, options, raw.dropped)

    raw = RawDataset(blocks(), classes)
    return raw


def _label(label: Any, classes: list[str] | None, user: LeafUser, task: str | None) -> Any:
    if task not in (None, "classification") and not classes:
        return label
    label = label[0] if isinstance(label, list) and len(label) == 1 else label
    if isinstance(label, list | dict):
        raise user.make_error(f"the label {str(label)[:40]} is not a class. For lists, set `task`.")
    if classes is None or isinstance(label, str):
        return label if isinstance(label, str) else class_name(str(label))
    if label not in range(len(classes)):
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
    """Yield a block of images or features for each user. The first determines shape and scale."""
    sample = _array(first)
    is_femnist = sample.shape[1:] == (math.prod(_FEMNIST),) and are_pixels(sample, 1)
    shape = options["shape"] or (_FEMNIST if is_femnist else None)
    with error_context(first.place):
        layout = infer_layout(sample.shape[1:], shape, options["channel_axis"])
        is_unit = layout.is_image and layout.white([sample]) == 1
    # Only if the first user's pixels lie in a narrow range are the files read once more.
    measured = (_array(user) for _, user in parts(Counter())) if np.ptp(sample) < 0.5 else [sample]
    scale = PixelRange(1, measured) if is_unit else None
    for part, user in parts(dropped):
        if (values := _array(user)).shape[1:] != sample.shape[1:]:
            raise user.make_error(
                f"rows have the shape {list(values.shape[1:])}, but the first user's have "
                f"{list(sample.shape[1:])}. All rows need the same."
            )
        if layout.is_image and not are_pixels(values, 1 if is_unit else 255):
            raise user.make_error("its pixels are not on the first user's scale. Correct them.")
        rows = layout.filled(Rows(part, user.y, [user.name] * len(values)), values, scale)
        yield usable_rows(
            TextFile(user.member, options, dropped, f"user {user.name}, row"), rows, 1
        )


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

    images: dict[str, list[tuple[str, str | None, Member]]] = {}
    for part, user in parts(dropped):
        rows = zip(user.x, user.y, strict=True)
        images.setdefault(part, []).extend((y, user.name, find_image(user, x)) for x, y in rows)
    yield from decode_images(images, options, dropped)


LEAF = Format(read_leaf, OPTIONS, _is_text)
