"""Which files of a dataset on the Hub make each split, by its card or else by their names."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.sources.archives.members import is_archive, unpacked
from fedpipe.sources.parts import part_in_name

# The files of each split, by the split's name.
Splits = dict[str, list[str]]
UNNAMED = "unnamed"  # the split of the files whose names show none

_PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_TABLES = "parquet pq arrow feather csv tsv tab jsonl ndjson xlsx"
_NO_DATA = re.compile(r"(config|state|dataset_(infos?|dict))\.json|dummy_data\.zip|readme\.md")
_SHARD = re.compile(r"(\w+(?:\.\w+)*)-\d{5}-of-\d{5}")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---", re.DOTALL)
_MAX_PATTERNS = 10_000


def part_of_split(split: str) -> str | None:
    return _PARTS.get(split.lower())


def card_subsets(card: str) -> dict[str, Mapping[str, Any]]:
    """Return the entries of `configs` in the YAML at the top of a README.md, by name."""
    front = _FRONT_MATTER.match(card)
    try:
        data = yaml.safe_load(front[1]) if front else None
        configs = data.get("configs") if isinstance(data, dict) else None
        return {_text(config["config_name"]): config for config in configs or ()}
    except (yaml.YAMLError, RecursionError, LookupError, TypeError, ValueError) as error:
        raise _bad_card() from error


def subset_splits(
    files: Sequence[str], subsets: Mapping[str, Mapping[str, Any]], subset: str | None
) -> Splits:
    """Return the splits of `subset`, or of the default one, among a repository's `files`."""
    if not subsets:
        if subset in (None, "default"):
            return splits_by_name(files)
        if not (inside := matching(files, f"{subset}/**")):
            folders = sorted({file.partition("/")[0] for file in files if "/" in file})
            raise unknown_name("`subset`", subset, ["default", *folders[:50]])
        return splits_by_name(inside, f"{subset}/")
    defaults = [name for name in subsets if name == "default" or subsets[name].get("default")]
    if subset is None and len(subsets) > 1 and len(defaults) != 1:
        raise FedpipeError(f"it has several subsets. Set `subset` to one of {', '.join(subsets)}.")
    subset = subset or (defaults or list(subsets))[0]
    if subset not in subsets:
        raise unknown_name("`subset`", subset, subsets)
    try:
        folder = _text(subsets[subset].get("data_dir") or ".")
        patterns = _patterns(subsets[subset].get("data_files"))
    except (LookupError, TypeError) as error:
        raise _bad_card() from error
    if not patterns:
        inside = matching(files, f"{folder}/**")
        return splits_by_name(inside, "" if folder == "." else f"{posixpath.normpath(folder)}/")
    return {
        split: tables_among(
            [file for pattern in listed for file in matching(files, f"{folder}/{pattern}")],
            or_any=True,
        )
        for split, listed in patterns.items()
    }


def splits_by_name(files: Sequence[str], folder: str = "") -> Splits:
    """Return the tables among `files` by the split that their names show, below `folder`."""
    splits = defaultdict(list)
    for file in tables_among(files):
        above, name = posixpath.split(file.removeprefix(folder))
        shard = _SHARD.match(name)
        if not shard:
            split = part_in_name(f"{above}/{name}")
        else:  # extra-00000-of-00002 is a split of its own; train/data-00000-of-00001 is not
            split = shard[1] if part_of_split(shard[1]) else part_in_name(above) or shard[1]
        splits[split or UNNAMED].append(file)
    return dict(splits)


def matching(files: Sequence[str], pattern: str) -> list[str]:
    """Return the files that match a pattern, in which only `**` reaches into folders."""
    from fsspec.utils import glob_translate

    try:
        expression = re.compile(glob_translate(posixpath.normpath(pattern)))
    except (ValueError, re.error) as error:
        raise FedpipeError(f"{pattern!r} is not a valid pattern of files: {error}.") from error
    return [file for file in files if expression.match(file)]


def tables_among(files: Sequence[str], or_any: bool = False) -> list[str]:
    """Return the files with a table's suffix; or else the JSON files; or else the archives."""
    names = {file: unpacked(posixpath.basename(file).lower()) for file in sorted(files)}
    data = [file for file, name in names.items() if not _NO_DATA.fullmatch(name)]
    return (
        [file for file in data if names[file].rpartition(".")[2] in _TABLES.split()]
        or [file for file in data if names[file].endswith(".json")]
        or [file for file in data if or_any or is_archive(file)]
    )


def _patterns(data_files: Any) -> dict[str, list[str]]:
    """Return the patterns by split, from any form that a card's `data_files` may have."""
    if isinstance(data_files, dict):
        data_files = [{"split": split, "path": path} for split, path in data_files.items()]
    patterns: defaultdict[str, list[str]] = defaultdict(list)
    for entry in _as_list(data_files or []):
        split, path = (entry["split"], entry["path"]) if type(entry) is dict else ("train", entry)
        patterns[_text(split)] += map(_text, _as_list(path))
        if sum(map(len, patterns.values())) > _MAX_PATTERNS:  # YAML's aliases multiply
            raise _bad_card()
    return patterns


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        raise TypeError(type(value))
    return str(value)


def _bad_card() -> FedpipeError:
    return FedpipeError(
        "the `configs` at the top of its README.md cannot be read. Name the files instead, as in "
        "hf://datasets/org/name/data/*.parquet."
    )
