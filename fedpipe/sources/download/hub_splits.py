"""Which files of a dataset on the Hub make each split, by its card or else by their names."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import yaml

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.sources.archives.members import is_archive, unpacked

# The files of each split, by the split's name.
Splits = dict[str, list[str]]
UNNAMED = "unnamed"  # the split of the files whose names show none

_PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_TABLES = "parquet pq arrow feather csv tsv tab jsonl ndjson xlsx"
_SAME_TYPE = {"csv", "tsv"}, {"jsonl", "ndjson"}, {"parquet", "pq"}
_NO_DATA = re.compile(r"(config|state|dataset_(infos?|dict))\.json|dummy_data\.zip|readme\.md")
_SHARD = r"(?P<split>\w+(?:\.\w+)*)-\d{5}-of-\d{5}[^/]*"
# The Hub's own conversion, at refs/convert/parquet. It cuts a large split short, or into folders.
CONVERTED = re.compile(
    r"(?P<subset>[^/]+)/(?P<partial>partial[-/])?(?P<split>[^/]+?)(-part\d+)?/\d{4}\.parquet"
)
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---", re.DOTALL)
_MAX_PATTERNS = 10_000


class Subset(NamedTuple):
    folder: str
    patterns: Mapping[str, list[str]] = {}  # by split
    is_default: bool = False


def part_of_split(split: str) -> str | None:
    return _PARTS.get(split.lower())


def card_subsets(card: str) -> dict[str, Subset]:
    """Return the entries of `configs` in the YAML at the top of a README.md, by name."""
    front = _FRONT_MATTER.match(card)
    try:
        data = yaml.safe_load(front[1]) if front else None
        configs = data.get("configs") if isinstance(data, dict) else None
        return {_text(config["config_name"]): _subset(config) for config in configs or ()}
    except (yaml.YAMLError, RecursionError, LookupError, TypeError, ValueError) as error:
        raise FedpipeError(
            "the `configs` at the top of its README.md cannot be read. Name the files instead, as "
            "in hf://datasets/org/name/data/*.parquet."
        ) from error


def _subset(config: Any) -> Subset:
    """Take the patterns from any form that a card's `data_files` may have."""
    files, patterns = dict(config).get("data_files") or [], defaultdict[str, list[str]](list)
    if isinstance(files, dict):
        files = [{"split": split, "path": path} for split, path in files.items()]
    for entry in files if isinstance(files, list) else [files]:
        split, path = (entry["split"], entry["path"]) if type(entry) is dict else ("train", entry)
        patterns[_text(split)] += map(_text, path if isinstance(path, list) else [path])
        if sum(map(len, patterns.values())) > _MAX_PATTERNS:  # YAML's aliases multiply
            raise ValueError
    return Subset(_text(config.get("data_dir") or "."), patterns, bool(config.get("default")))


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        raise TypeError(type(value))
    return str(value)


def subset_splits(
    files: Sequence[str], subsets: Mapping[str, Subset], subset: str | None
) -> Splits:
    """Return the splits of `subset`, or of the default one, among a repository's `files`."""
    converted = list(filter(None, map(CONVERTED.fullmatch, tables := tables_among(files))))
    if not subsets and converted and len(converted) == len(tables):
        subsets = {one["subset"]: Subset(one["subset"]) for one in converted}
    if not subsets:
        if subset in (None, "default"):
            return splits_by_name(files)
        if not (inside := matching(files, f"{subset}/**")):
            folders = sorted({file.partition("/")[0] for file in files if "/" in file})
            raise unknown_name("`subset`", subset, ["default", *folders[:50]])
        return splits_by_name(inside, f"{subset}/")
    defaults = [name for name in subsets if name == "default" or subsets[name].is_default]
    if subset is None and len(subsets) > 1 and len(defaults) != 1:
        raise FedpipeError(f"it has several subsets. Set `subset` to one of {', '.join(subsets)}.")
    subset = subset or (defaults or list(subsets))[0]
    if subset not in subsets:
        raise unknown_name("`subset`", subset, subsets)
    folder, patterns, _ = subsets[subset]
    if not patterns:
        inside = matching(files, f"{folder}/**")
        return splits_by_name(inside, "" if folder == "." else f"{posixpath.normpath(folder)}/")
    found = {
        k: [x for one in patterns[k] for x in matching(files, f"{folder}/{one}")] for k in patterns
    }
    return {split: tables_among(own, or_any=True) for split, own in found.items()}


def splits_by_name(files: Sequence[str], folder: str = "") -> Splits:
    """Return the tables among `files` by the split that their names show, below `folder`.

    As in the `datasets` library, the first rule that fits any file decides: shards in data/, then
    words in folders' names, then words in files' names.
    """
    tables, between = tables_among(files), "[-._ 0-9]"
    words = rf"(?:[^/]*{between})?(?P<split>{'|'.join(_PARTS)})"
    in_converted = all(map(CONVERTED.fullmatch, tables))
    rules = [f"(data/){'?' * bool(folder)}{_SHARD}", rf"(.*/)?{words}({between}[^/]*)?/.*"]
    splits: defaultdict[str, list[str]] = defaultdict(list)
    for rule in [CONVERTED] if in_converted else [*rules, rf"(.*/)?{words}{between}[^/]*"]:
        for file in tables:
            found = re.fullmatch(rule, file if in_converted else file.removeprefix(folder))
            splits[found["split"] if found else UNNAMED].append(file)
        if list(splits) != [UNNAMED]:
            break
        splits.clear()
    return {split: _of_one_type(own) for split, own in (splits or {UNNAMED: tables}).items()}


def _of_one_type(files: list[str]) -> list[str]:
    """Return the files of the commonest suffix's type. In a draw, `datasets` prefers them so."""
    suffixes = [unpacked(file).rpartition(".")[2].lower() for file in files]
    counts, liked = Counter(suffixes), ["csv", "json", "jsonl", "parquet"]
    best = max(
        counts, key=lambda one: (counts[one], one in liked and 1 + liked.index(one)), default=""
    )
    alike = next((group for group in _SAME_TYPE if best in group), {best})
    return [file for file, suffix in zip(files, suffixes, strict=True) if suffix in alike]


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
