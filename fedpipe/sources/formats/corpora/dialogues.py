"""The `dialogues` format: a dialogue on each line, in DailyDialog's layout or as JSON."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from fedpipe.options import Option, Options
from fedpipe.sources.formats.corpora.examples import (
    CORPUS_OPTIONS,
    Example,
    corpus_files,
    nonblank_lines,
    read_files,
)
from fedpipe.sources.formats.text_file import TextFile
from fedpipe.sources.raw import Format, Paths, RawDataset, always_text

_USUAL_KEYS = {
    "turns": ("turns", "messages", "dialogue", "dialog", "conversations", "utterances"),
    "speaker": ("speaker", "role", "from"),
    "text": ("text", "content", "utterance", "value"),
}
OPTIONS: Options = {
    **{
        key: Option(str, f"In JSON, the key of {what}. Default: {', '.join(_USUAL_KEYS[key])}.")
        for key, what in (
            ("turns", "a dialogue's list of turns"),
            ("speaker", "a turn's speaker"),
            ("text", "a turn's text"),
        )
    },
    "user": Option(str, "In JSON, the key of the user that a dialogue belongs to."),
    **CORPUS_OPTIONS,
}

_END_OF_TURN = "__eou__"
_ANNOTATIONS = re.compile(r"dialogues_(act|emotion|topic)")  # DailyDialog's files of numbers
_DEFAULT_SPEAKERS = "AB"
# A user or a speaker may be a number.
_JSON = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False
)


class _MalformedDialogueError(Exception):
    pass


def read_dialogues(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    files = corpus_files(paths, options, lambda member: not _ANNOTATIONS.match(member.basename))
    return read_files(files, options, _examples)


def _examples(file: TextFile, part: str) -> Iterator[Example]:
    lines = nonblank_lines(file)
    first = next(lines)
    is_json = first[1].lstrip().startswith(("{", "[")) and _END_OF_TURN not in first[1]
    for number, line in chain([first], lines):
        try:
            if is_json or file.options["user"]:
                yield _from_json(_JSON.decode(line), file.options)
            else:
                yield _from_daily_dialog(line)
        except (json.JSONDecodeError, RecursionError) as error:
            cause = getattr(error, "msg", "nested too deeply")
            message = f"not JSON ({cause}). JSON Lines has one whole dialogue on each line."
            file.reject(number, "malformed dialogue", message)
        except _MalformedDialogueError as error:
            file.reject(number, "malformed dialogue", str(error))


def _from_daily_dialog(line: str) -> Example:
    if _END_OF_TURN not in line:
        raise _MalformedDialogueError(f"it is not JSON, and no turn ends in {_END_OF_TURN}.")
    turns = [turn.strip() for turn in line.strip().removesuffix(_END_OF_TURN).split(_END_OF_TURN)]
    return Example(turns, speakers=_alternating_speakers(turns))


def _alternating_speakers(turns: Sequence[str]) -> list[str]:
    return [_DEFAULT_SPEAKERS[index % 2] for index in range(len(turns))]


def _from_json(parsed: Any, options: Mapping[str, Any]) -> Example:
    turns = parsed if isinstance(parsed, list) else _value(parsed, "turns", options)
    if not isinstance(turns, list) or not turns:
        raise _MalformedDialogueError(
            "the dialogue is not a list of one or more turns. Check `turns`."
        )
    user = _strings([parsed], "user", options)[0] if options["user"] else None
    if all(isinstance(turn, str) for turn in turns):
        return Example(turns, user=user, speakers=_alternating_speakers(turns))
    speakers = [speaker.strip() for speaker in _strings(turns, "speaker", options)]
    return Example(_strings(turns, "text", options), user=user, speakers=speakers)


def _strings(objects: Iterable[Any], key: str, options: Mapping[str, Any]) -> list[str]:
    values = [_value(parsed, key, options) for parsed in objects]
    for value in values:
        if not isinstance(value, str):
            raise _MalformedDialogueError(f"`{key}` must lead to a text, not to {str(value)[:40]}.")
    return values


def _value(parsed: Any, key: str, options: Mapping[str, Any]) -> Any:
    """Return the value under the JSON key that the option `key` names, or under a usual key."""
    if not isinstance(parsed, dict):
        raise _MalformedDialogueError(f"`{key}` needs a JSON object, and found {str(parsed)[:40]}.")
    names = [options[key]] if options[key] else _USUAL_KEYS[key]
    for name in names:
        if name in parsed:
            return parsed[name]
    for name, value in parsed.items():
        if name.strip().casefold() in map(str.casefold, names):
            return value
    raise _MalformedDialogueError(
        f"there is no key {' or '.join(map(repr, names))}. Set `{key}` to one of the keys that "
        f"are there: {', '.join(name[:40] for name in list(parsed)[:20])}."
    )


DIALOGUES = Format(read_dialogues, OPTIONS, always_text, "dialogue", marks="both")
