"""The built-in tokenizers. Each takes a list of texts and returns a list of tokens for each.

Taking many texts at once lets a regular expression run once over all of them.
"""

import re
from collections.abc import Callable, Sequence

Tokenizer = Callable[[Sequence[str]], list[list[str]]]

_PUNCTUATION = ("...", "--", *",;:@#$%&?!()[]{}<>")
# Each pattern starts with a literal and looks behind afterwards, which lets `re` skip ahead.
_OPENING_QUOTE = re.compile(r'"(?<![^\s(\[{<]")')
_LAST_STOP = re.compile(r"""\.(?<!\.\.)(?=[\])}>"']*[^\S\n]*\n)""")
_CLOSING_APOSTROPHE = re.compile(r"'(?<!'')(?=\s)")
_CLITIC = re.compile(r"'(?:[smdSMD]|ll|re|ve|LL|RE|VE)(?=\s)")
_NEGATIONS = ("n't ", "N'T ")
_TWO_WORDS = "can+not d'+ye gim+me gon+na got+ta lem+me more+'n wan+na 't+is 't+was"
_FUSED = {
    form.replace("+", ""): form.replace("+", " ")
    for word in _TWO_WORDS.split()
    for form in (word, re.sub("[a-z]", lambda first: first[0].upper(), word, count=1))
}
_ANY_FUSED = re.compile(f" ({'|'.join(_FUSED)})(?= )")


def whitespace(texts: Sequence[str]) -> list[list[str]]:
    """Split each text at any Unicode white space."""
    return [text.split() for text in texts]


def treebank(texts: Sequence[str]) -> list[list[str]]:
    """Split each text by the Penn Treebank's conventions, as InferSent applied them to SNLI.

    Punctuation and clitics become tokens of their own. Only a text's last full stop is split off.
    """
    block = "".join([f" {' '.join(text.split())} \n" for text in texts])
    block = _OPENING_QUOTE.sub(" `` ", block)
    block = _LAST_STOP.sub(" .", block)
    for symbol in _PUNCTUATION:
        block = block.replace(symbol, f" {symbol} ")
    block = block.replace('"', " '' ")
    block = _CLOSING_APOSTROPHE.sub(" '", block)
    block = _CLITIC.sub(r" \g<0>", block)
    for negation in _NEGATIONS:
        block = block.replace(negation, f" {negation}")
    block = _ANY_FUSED.sub(lambda fused: f" {_FUSED[fused[1]]}", block)
    return whitespace(block.split("\n")[:-1])


def characters(texts: Sequence[str]) -> list[list[str]]:
    """Make every character a token, spaces included."""
    return list(map(list, texts))


TOKENIZERS: dict[str, Tokenizer] = {
    "whitespace": whitespace,
    "treebank": treebank,
    "characters": characters,
}
