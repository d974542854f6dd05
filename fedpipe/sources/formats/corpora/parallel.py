"""The `parallel` format for translation: a source and a target file, aligned line by line."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Annotated, Any

from fedpipe.errors import FedpipeError
from fedpipe.options import Option, Options
from fedpipe.sources.archives.members import Member, unpacked
from fedpipe.sources.formats.corpora.examples import (
    CORPUS_OPTIONS,
    Example,
    all_lines,
    corpus_files,
    dataset_from_examples,
)
from fedpipe.sources.formats.text_file import EMPTY, TextFile
from fedpipe.sources.raw import Format, Paths, RawDataset

OPTIONS: Options = {
    "languages": Option(
        list[Annotated[str, 'a code such as de; write Norwegian as "no", in quotes']],
        "The source and the target language, as the files' names have them: [de, en]. Not needed "
        "where `source` lists two files, in that order.",
    ),
    **CORPUS_OPTIONS,
}


def _is_text(options: Mapping[str, Any]) -> bool:
    codes = _codes(options)
    if options["languages"] is not None and (len(codes) != 2 or codes[0] == codes[1]):
        raise FedpipeError("`languages` must be two different codes, such as [de, en].")
    return True


def _codes(options: Mapping[str, Any]) -> list[str]:
    return [code.lower().strip(". ") for code in options["languages"] or ()]


def read_parallel(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    codes, dropped = _codes(options), Counter[str]()
    files = corpus_files(paths, options, lambda file: not codes or _language(file, codes))
    if codes:
        pairs = {part: _pairs(group, codes) for part, group in files.items()}
    elif all(len(paths.get(part, ())) == len(group) == 2 for part, group in files.items()):
        pairs = {part: [group] for part, group in files.items()}
    else:
        names = [member.name for group in files.values() for member in group]
        raise FedpipeError(
            "set `languages` to the source and the target language as the files' names have "
            f"them, such as [de, en]. The files are {', '.join(names[:10])}."
        )

    def examples(part: str) -> Iterator[Example]:
        for pair in pairs[part]:
            yield from _side_by_side(*(TextFile(member, options, dropped) for member in pair))

    return dataset_from_examples({part: examples(part) for part in pairs}, dropped)


def _language(member: Member, codes: Sequence[str]) -> tuple[str, str] | None:
    """Return a file's language code, and its name with `*` in place of the code; or None.

    The code is the last of `codes` in the name, as in train.de-en.en or en/train.txt.
    """
    name = unpacked(member.name.lower())
    either = "|".join(map(re.escape, sorted(codes, key=len, reverse=True)))
    # In train.de-en.fr, and in the folder de-en, the codes name a pair and not this file.
    found = list(
        re.finditer(rf"(?<![a-z])(?<!\b[a-z]{{2}}-)({either})(?![a-z]|-[a-z]{{2}}\b)", name)
    )
    if not found:
        return None
    return found[-1][0], name[: found[-1].start()] + "*" + name[found[-1].end() :]


def _pairs(files: Sequence[Member], codes: Sequence[str]) -> list[Sequence[Member]]:
    """Return the (source file, target file) pairs, whose names differ only in the language."""
    sides: dict[str, dict[str, list[Member]]] = {}
    for member in files:
        if (found := _language(member, codes)) is None:
            raise FedpipeError(
                f"the name of {member.label} has neither {codes[0]} nor {codes[1]}. Remove "
                "`languages`, and list the source file and then the target file."
            )
        code, rest = found
        sides.setdefault(rest, {language: [] for language in codes})[code].append(member)
    pairs: list[Sequence[Member]] = []
    for rest, by_code in sides.items():
        fewer, more = sorted(codes, key=lambda code: len(by_code[code]))
        if len(by_code[fewer]) < len(by_code[more]):
            raise FedpipeError(
                f"{by_code[more][-1].label} has no partner {rest.replace('*', fewer)}. Add that "
                "file, or check `languages` and `files`."
            )
        pairs += zip(*by_code.values(), strict=True)
    return pairs


def _side_by_side(source: TextFile, target: TextFile) -> Iterator[Example]:
    # Only LF ends a line: crawled corpora have stray CRs on one side, and were aligned by `wc -l`.
    sides = zip_longest(all_lines(source, "\n"), all_lines(target, "\n"))
    for number, (left, right) in enumerate(sides, 1):
        if left is None or right is None:
            short, long = (source, target) if left is None else (target, source)
            beyond = [left or right or "", *(pair[0] or pair[1] or "" for pair in sides)]
            if any(map(str.strip, beyond)):
                raise FedpipeError(
                    f"{long.at(number)}: it has no partner. The file has "
                    f"{number - 1 + len(beyond):,} lines, and {short.member.label} has "
                    f"{number - 1:,}. Parallel files need the same number of lines."
                )
            source.dropped[EMPTY] += len(beyond)
        elif left.strip() and right.strip():
            yield Example([left, right])
        else:
            source.dropped["one side is empty" if (left + right).strip() else EMPTY] += 1


PARALLEL = Format(read_parallel, OPTIONS, _is_text, "translation", marks="both")
