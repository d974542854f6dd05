"""Language-model formats: `stream` is one continuous text, and `lines` has a text on each line."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.members import Member
from fedpipe.sources.formats import leaf_json
from fedpipe.sources.formats.corpora.examples import (
    CORPUS_OPTIONS,
    Example,
    all_lines,
    corpus_files,
    dataset_from_examples,
    nonblank_lines,
    read_files,
)
from fedpipe.sources.raw import Format, Paths, RawDataset, always_text


def read_stream(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    """Read every line as a row, even an empty line: its end token marks a new paragraph."""
    files = corpus_files(paths, options)
    leaf = {part: list(filter(leaf_json.is_json, group)) for part, group in files.items()}
    if not any(leaf.values()):
        return read_files(files, options, lambda file, _: (Example([x]) for x in all_lines(file)))
    if plain := [
        member for group in files.values() for member in group if not leaf_json.is_json(member)
    ]:
        raise FedpipeError(
            f"{plain[0].label} is plain text, and other files of `source` are JSON. Choose one "
            'kind, as with `files: "*.json"` or `files: "*.txt"`.'
        )
    raw = dataset_from_examples(
        {part: _leaf_samples(group) for part, group in leaf.items()}, Counter()
    )
    raw.tokenizer = "characters"
    return raw


def _leaf_samples(files: Sequence[Member]) -> Iterator[Example]:
    for user in leaf_json.users(files):
        for row, (x, y) in enumerate(zip(user.x, user.y, strict=True), 1):
            if not isinstance(x, str) or not isinstance(y, str):
                raise user.make_error(
                    f'in sample {row}, "x" must be a text and "y" what follows it, as in LEAF\'s '
                    "Shakespeare. For data with classes, use `format: leaf`."
                )
            yield Example([x + y], user=user.name)


def read_lines(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    files = corpus_files(paths, options)
    return read_files(
        files, options, lambda file, _: (Example([x]) for _, x in nonblank_lines(file))
    )


STREAM = Format(read_stream, CORPUS_OPTIONS, always_text, "language_model", marks="end")
LINES = Format(read_lines, CORPUS_OPTIONS, always_text, "language_model", marks="both")
