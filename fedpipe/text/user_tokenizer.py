"""The user's own tokenizer, named as `package.module:function`."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any

from fedpipe.errors import FedpipeError, error_context
from fedpipe.text.tokenizers import Tokenizer
from fedpipe.user_code.modules import importing, user_location, working_directory_first
from fedpipe.user_code.recording import record_imports


@contextmanager
def user_tokenizer(name: str, info: dict[str, Any]) -> Iterator[Tokenizer]:
    """Import the function `name`, and yield it as a `Tokenizer`.

    After the block, `info["code"]` holds the hashes of the user's files that ran.
    """
    with record_imports() as recorder, working_directory_first():
        if name.partition(":")[0] in sys.modules:
            recorder.record_already_imported()
        with error_context("`tokenizer`"), importing(name):
            function = resolve_name(name)
        yield _checked(name, function)
    info["code"] = recorder.code


def _checked(name: str, function: Callable[[str], Any]) -> Tokenizer:
    """Wrap the user's function of one text, so that its failures become clear errors."""

    def tokenize_one(text: str) -> list[str]:
        try:
            result = function(text)
            tokens = list(result)
        except Exception as error:
            raise FedpipeError(
                f"`tokenizer`: {name} failed on the text {text[:60]!r} "
                f"({type(error).__name__}: {error}){user_location(error)}."
            ) from error
        if isinstance(result, str) or not all(isinstance(token, str) for token in tokens):
            raise FedpipeError(
                f"`tokenizer`: {name} must return a list of strings, not {repr(result)[:60]}."
            )
        return tokens

    def tokenizer(texts: Sequence[str]) -> list[list[str]]:
        return list(map(tokenize_one, texts))

    return tokenizer
