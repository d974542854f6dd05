"""The user's own tokenizer, named as `package.module:function`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.text.tokenizers import TOKENIZERS, Tokenizer
from fedpipe.user_code.modules import user_location
from fedpipe.user_code.recording import user_function


@contextmanager
def word_tokenizer(name: str, info: dict[str, Any]) -> Iterator[Tokenizer]:
    """Yield a built-in tokenizer, or else the user's, whose files are then recorded in `info`."""
    if name in TOKENIZERS:
        yield TOKENIZERS[name]
        return
    with user_function("tokenizer", name, info) as function:
        yield _checked(name, function)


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

    return lambda texts: list(map(tokenize_one, texts))
