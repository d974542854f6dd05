"""The config keys of text datasets, grouped by the first stage that depends on them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from fedpipe.errors import FedpipeError
from fedpipe.options import Count, ImportPath, NonNegativeInt, Option, Options, one_of
from fedpipe.pretrained.names import ModelName
from fedpipe.sources.raw import Format
from fedpipe.text.tokenizers import TOKENIZERS

FunctionName = Annotated[
    ImportPath,
    BeforeValidator(lambda name: name.strip() if isinstance(name, str) else name),
    "package.module:function",
]


TOKENIZE_OPTIONS: Options = {
    "tokenizer": Option(
        one_of(TOKENIZERS) | FunctionName | ModelName,
        "How texts are split into tokens; your own function takes a text and returns strings. "
        "A pretrained model's tokenizer keeps its own ids. "
        "Default: treebank for raw SNLI, characters for LEAF's JSON in the format `stream`, else "
        "whitespace.",
    ),
    "lowercase": Option(bool, "Put words in lower case.", False),
    "min_length": Option(NonNegativeInt, "Leave out rows with a text of fewer tokens.", 0),
    "max_length": Option(Count, "Leave out rows with a text of more tokens."),
}

VOCAB_OPTIONS: Options = {
    "min_freq": Option(Count, "Rarer words are not in the vocabulary.", 1),
    "max_size": Option(Count, "Keep only this many of the most common words."),
    "specials": Option(list[str], "Tokens that get the ids after <pad>, <unk> and the marks."),
    "extra_words": Option(list[str], "Words to add after the others, with their vectors."),
    "vocabulary": Option(
        Literal["shared", "separate"],
        "Whether two text fields have one vocabulary. Default: separate for translation.",
    ),
    "vocab_file": Option(
        Annotated[str, "a path"],
        "A data.h5, or a file from Vocab.save, whose ids and vectors are used.",
    ),
    "marks": Option(
        Literal["none", "end", "both"],
        "Whether each text ends in </s>, or also starts with <s>. Default: end for the format "
        "`stream`; none for classification without vectors; else both.",
    ),
}

EMBED_OPTIONS: Options = {
    "unknown_words": Option(
        Literal["drop", "unk"],
        "With vectors, what becomes of a word that has none: left out, or mapped to <unk>. "
        "Default: drop, but unk with `characters`.",
    ),
    "max_unknown": Option(
        Annotated[float, Field(ge=0, le=1)],
        "Leave out rows with a text in which a larger share of the tokens is unknown.",
    ),
    "fixed_length": Option(
        Count,
        "Cut texts to this many tokens, marks included, and pad batches to this length.",
    ),
    "cut": Option(Literal["back", "front"], "Which end `fixed_length` cuts off.", "back"),
    "characters": Option(bool, "Keep each token's spelling, for characters within words.", False),
}


def check_text_options(options: Mapping[str, Any], reader: Format) -> None:
    """Raise an error for a combination of keys that no data could satisfy."""
    if options["min_length"] > (options["max_length"] or options["min_length"]):
        raise FedpipeError("`min_length` is above `max_length`, so no row would be left.")
    if reader.task == "language_model" and options["marks"] == "none":
        raise FedpipeError("a language model's rows end in </s>, so `marks` must be end or both.")
    if options["vocab_file"] and (options["min_freq"] > 1 or options["max_size"]):
        raise FedpipeError(
            "`vocab_file` gives the vocabulary, so `min_freq` and `max_size` have nothing to "
            "limit. Remove them."
        )
