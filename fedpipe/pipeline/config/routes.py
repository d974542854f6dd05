"""Which stages a dataset passes through on its way to data.h5, and which keys apply on that way."""

from collections.abc import Mapping
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.options import normalize_name
from fedpipe.pipeline.checked_config import Route
from fedpipe.pipeline.stages.encode import ENCODER_OPTIONS
from fedpipe.pretrained.names import is_pretrained
from fedpipe.sources.raw import Format
from fedpipe.text.options import EMBED_OPTIONS, TOKENIZE_OPTIONS, VOCAB_OPTIONS

_WITH_USER_FROM = (
    "table",
    "arrays",
    "libsvm",
    "stream",
    "lines",
    "label_lines",
    "trees",
    "dialogues",
)
_LENGTHS = "min_length", "max_length"
_CUTTING = "fixed_length", "cut"
# `max_unknown` is left to be refused: without it, a variant would not have its base's rows.
_OF_WORDS = {"lowercase", "vectors", *VOCAB_OPTIONS, *EMBED_OPTIONS} - {"max_unknown", *_CUTTING}


def still_inherited(inherited: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Return a base's keys, without those that the variant's encoder or tokenizer replaces."""
    replaced: set[str] = set()
    if ENCODER_OPTIONS["encoder"].parse("encoder", own.get("encoder")):
        # A filter on length goes on counting the base's tokens, so that the rows stay the same.
        counts = any({**inherited, **own}.get(key) for key in _LENGTHS)
        replaced = {*_OF_WORDS, *_CUTTING, *(() if counts else ["tokenizer"])}
    elif is_pretrained(TOKENIZE_OPTIONS["tokenizer"].parse("tokenizer", own.get("tokenizer"))):
        replaced = {*_OF_WORDS, *ENCODER_OPTIONS}
    elif "encoder" in own:
        replaced = set(ENCODER_OPTIONS)
    return {key: value for key, value in inherited.items() if key not in replaced}


def choose_route(options: dict[str, Any], given: Mapping[str, Any], reader: Format) -> Route:
    """Return the dataset's route, or raise if a `given` key would have no effect on it."""

    def refuse(keys: set[str], why: str) -> None:
        for key in sorted(keys):
            if (
                given.get(key) is not None
                and options[key]
                and normalize_name(options[key]) != "none"
            ):
                raise FedpipeError(f"`{key}` {why}. Remove it, or set it to null.")

    if reader.task != "classification":
        refuse(
            {"task", "label_map"},
            f"is for labelled rows, and `format` {options['format']} has none",
        )
    if options["format"] not in _WITH_USER_FROM:
        hint = "; for images, set `folders: user/class`" * (options["format"] == "images")
        refuse({"user_from"}, f"is for the formats {', '.join(_WITH_USER_FROM)}{hint}")
    if options["task"] != "segmentation":
        refuse({"masks"}, "needs `task: segmentation`")
        refuse({"folders"} if options.get("folders") == "user" else set(), "names no class")
    elif options["format"] not in ("images", "arrays"):
        raise FedpipeError("`task: segmentation` needs the `format` images or arrays.")
    else:
        refuse({"encoder"}, "gives one vector for an image, and segmentation needs its pixels")
        if options.get("folders") != "user":
            refuse({"folders"}, "can only be user in segmentation, whose classes are in the masks")
    route: Route = "words" if reader.is_text(options) else "dense"
    if options["encoder"]:
        if reader.task != "classification":
            raise FedpipeError(
                f"`encoder` is for labelled rows, and this is {reader.task.replace('_', '-')} "
                "data. To fine-tune a language model on it, set `tokenizer` instead."
            )
        counts = any(options[key] for key in _LENGTHS) and not is_pretrained(options["tokenizer"])
        unused = {*_OF_WORDS, "max_unknown", *_CUTTING, *(() if counts else ["tokenizer"])}
        refuse(unused, "does not apply to an `encoder`, which gets texts as they are written")
        route = "encoder"
    else:
        refuse(set(ENCODER_OPTIONS), "has no effect without `encoder`")
        if is_pretrained(options["tokenizer"]):
            refuse({*_OF_WORDS, "max_unknown"}, "does not apply to a pretrained `tokenizer`")
            if reader.task == "language_model":
                refuse(set(_CUTTING), "would cut running text, which `bptt` divides into windows")
            route = "tokenizer"
    if route in ("encoder", "tokenizer") and options["format"] == "leaf" and options["text"]:
        options["text"] = True  # `characters` would put a space between all letters
    return route
