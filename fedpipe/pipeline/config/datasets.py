"""Checking the config's `datasets`, whose entries add to the catalog or override it."""

import re
from collections.abc import Mapping
from itertools import chain
from typing import Annotated, Any

from fedpipe.errors import FedpipeError, error_context, unknown_name
from fedpipe.options import (
    Keys,
    Option,
    Options,
    canonical_keys,
    describe,
    normalize_name,
    one_of,
    parse_options,
)
from fedpipe.pipeline.checked_config import DatasetConfig, SourceFiles
from fedpipe.pipeline.config.routes import choose_route, still_inherited
from fedpipe.pipeline.stages import STAGES
from fedpipe.pipeline.stages.download import CHECKSUMS, LOCATION
from fedpipe.sources.assemble import HOLDOUT_OPTIONS
from fedpipe.sources.catalog import DATASETS, DEMOS, FILES, VECTORS
from fedpipe.sources.formats import FORMATS
from fedpipe.sources.hub_location import HubLocation, on_hub
from fedpipe.sources.raw import WHOLE
from fedpipe.store.data import PARTS
from fedpipe.text.options import check_text_options

_BY_PART = Annotated[
    dict, Keys("FilesByPart", {part: Option(list[LOCATION], f"The {part} part.") for part in PARTS})
]
# In the results folder, these are not the names of datasets.
_RESERVED_NAMES = ("report", "manifest.json")


def _stage_options(text_only: bool) -> Options:
    stages = (stage for stage in STAGES.values() if stage.text_only == text_only)
    return {key: option for stage in stages for key, option in stage.options.items()}


COMMON_OPTIONS: Options = {
    "base": Option(
        Annotated[str, "a dataset's name"], "The dataset that this one is a variant of."
    ),
    "format": Option(one_of(FORMATS), "How your own data is read. For hf://, table."),
    "source": Option(_BY_PART | list[LOCATION], "Your files, together or for each set."),
    "subset": Option(str, "Which of the configs of a dataset on the Hub to read."),
    "sha256": CHECKSUMS,
    **HOLDOUT_OPTIONS,
    **_stage_options(text_only=False),
}
TEXT_OPTIONS = _stage_options(text_only=True)


class DatasetConfigs:
    """Every dataset that an experiment can name. The config's entries are checked up front."""

    def __init__(self, entries: Mapping[Any, Any]) -> None:
        self._entries: dict[str, Mapping[Any, Any]] = {}
        for typed, entry in entries.items():
            with error_context(f"datasets: {typed}"):
                if not isinstance(entry, Mapping | None):
                    raise FedpipeError(f"must be a mapping such as {{source: {entry}}}.")
                name = _entry_name(str(typed), entry or {})
                # Some file systems would give two such names one folder.
                if name.casefold() in map(str.casefold, self._entries):
                    raise FedpipeError(f"{name} is defined twice. Keep one definition.")
                self._entries[name] = entry or {}
        # These names came into the catalog after configs could define them, so a config's own
        # definition hides them, in any spelling.
        own = {normalize_name(name) for name in self._entries if self._stands_alone(name)}
        hidden = {
            name for name in {*DATASETS, *DEMOS} - FILES.keys() if normalize_name(name) in own
        }
        self._built_in = [name for name in (*DATASETS, *DEMOS) if name not in hidden]
        self._names = list(dict.fromkeys([*self._entries, *self._built_in]))
        self._resolved = {name: self._resolve(name) for name in self._entries}

    def __getitem__(self, typed: str) -> DatasetConfig:
        if (name := self._find(typed)) not in self._resolved:
            self._resolved[name] = self._resolve(name)
        return self._resolved[name]

    def _keys(self, name: str) -> dict[Any, Any]:
        entry = self._entries.get(name, {})
        return {_ALL_KEYS.get(normalize_name(key), key): value for key, value in entry.items()}

    def _stands_alone(self, name: str) -> bool:
        """Return whether an entry is complete without a catalog entry of its name."""
        keys = self._keys(name)
        has_other_base = normalize_name(keys.get("base") or name) != normalize_name(name)
        return has_other_base or ("format" in keys and "source" in keys)

    def _find(self, typed: str) -> str:
        alike = [name for name in self._names if normalize_name(name) == normalize_name(typed)]
        if not alike:
            raise unknown_name("dataset", typed, self._names)
        if typed not in alike and len(alike) > 1:
            raise FedpipeError(f"{typed!r} could be {' or '.join(alike)}. Spell it as one of them.")
        return typed if typed in alike else alike[0]

    def _resolve(self, name: str) -> DatasetConfig:
        with error_context(f"datasets: {name}"):
            base, given = self._inherit(name, ())
            return _dataset(name, base, given)

    def _inherit(self, name: str, variants: tuple[str, ...]) -> tuple[str | None, dict[Any, Any]]:
        """Return the catalog entry behind `name`, and the keys of `name` and of its bases."""
        if name in variants:
            raise FedpipeError(f"`base` runs in a circle: {' → '.join([*variants, name])}.")
        own = self._keys(name)
        parent = own.pop("base", None)
        base: str | None = None
        inherited: dict[Any, Any] = {}
        if parent is not None and (parent := self._find(str(parent))) != name:
            base, inherited = self._inherit(parent, (*variants, name))
        elif name in DEMOS and name in self._built_in:
            demo = dict(DEMOS[name])
            base, inherited = self._inherit(demo.pop("base"), (*variants, name))
            inherited = {key: inherited[key] for key in inherited if key != "sha256"} | demo
        elif name in self._built_in:
            entry = DATASETS[name]
            base, inherited = name, {"format": entry.format, **entry.options}
            inherited |= {"vectors": entry.vectors} if entry.vectors else {}
        if "format" in own and normalize_name(own["format"]) != normalize_name(
            inherited.get("format")
        ):
            return None, own
        if "source" in own:
            inherited.pop("sha256", None)
            if on_hub(own["source"]):
                inherited.setdefault("format", "table")
            else:
                inherited.pop("subset", None)
        return base, still_inherited(inherited, own) | own


_ALL_KEYS = {
    normalize_name(key): key
    for options in (COMMON_OPTIONS, TEXT_OPTIONS, *(one.options for one in FORMATS.values()))
    for key in options
}


def _entry_name(typed: str, entry: Mapping[Any, Any]) -> str:
    """Return the catalog's spelling if the entry overrides a catalog entry, else the user's."""
    if not {"base", "format"} & set(map(normalize_name, entry)):
        spellings = {normalize_name(name): name for name in (*DATASETS, *DEMOS)}
        typed = spellings.get(normalize_name(typed), typed)
    if typed.casefold() in _RESERVED_NAMES:
        raise FedpipeError(f"`{typed}` has another use in the results folder. Choose another name.")
    if not re.fullmatch(r"\w([\w .+-]{0,62}[\w+])?", typed):
        raise FedpipeError(
            "a dataset's name becomes a folder's. Use up to 64 letters, digits, spaces and "
            ". + - _, with a letter or digit at each end."
        )
    return typed


def _dataset(name: str, base: str | None, given: dict[Any, Any]) -> DatasetConfig:
    if given.get("format") is None:
        canonical_keys(dict.fromkeys(_ALL_KEYS.values(), COMMON_OPTIONS["base"]), given)
        raise FedpipeError(
            f"it is not in the catalog ({', '.join(DATASETS)}), so it needs `base` or `format` "
            f"({describe(COMMON_OPTIONS['format'].kind)})."
        )
    reader = FORMATS[COMMON_OPTIONS["format"].parse("format", given["format"])]
    options = parse_options({**COMMON_OPTIONS, **reader.options, **TEXT_OPTIONS}, given)
    is_text = reader.is_text(options)
    if not is_text and (stray := [key for key in TEXT_OPTIONS if key in given]):
        raise FedpipeError(f"`{stray[0]}` applies to text, and this dataset has none.")
    route = choose_route(options, given, reader)
    check_text_options(options, reader)

    locations, checksums = options.pop("source"), tuple(options.pop("sha256") or ())
    if isinstance(locations, list):
        locations = {WHOLE: locations}
    locations = {part: places for part, places in (locations or {}).items() if places}
    for place in filter(on_hub, chain.from_iterable(locations.values())):
        HubLocation.parse(place)
    subset = options.pop("subset")
    if subset and not (on_hub(locations) and options["format"] == "table"):
        raise FedpipeError(
            "`subset` is for a table whose `source` is hf://datasets/org/name. Remove it, and name "
            "the subset's folder in `source`."
        )
    if locations:
        source = SourceFiles(name, locations, checksums, subset=subset)
    elif base is None or base not in FILES or given.get("source") is not None:
        raise FedpipeError(f"`source` is required: {describe(LOCATION)}.")
    elif checksums:
        raise FedpipeError("`sha256` is for your own `source`. The catalog has its checksums.")
    else:
        source = SourceFiles(base)
    vectors = _vectors(name, options.pop("vectors"))
    return DatasetConfig(name, base, options.pop("format"), source, options, route, vectors)


def _vectors(dataset: str, given: Mapping[str, Any] | str | None) -> SourceFiles | None:
    if isinstance(given, Mapping):
        checksums = tuple(given["sha256"] or ())
        return SourceFiles(dataset, {WHOLE: [given["source"]]}, checksums, given["member"])
    if given is None or given.casefold() == "none":
        return None
    for name, entry in VECTORS.items():
        if normalize_name(name) == normalize_name(given):
            return SourceFiles(entry.archive, member=entry.member)
    if re.fullmatch(r"glove[\w.]*\d[db]?", given, re.IGNORECASE):
        raise unknown_name("`vectors`", given, [*VECTORS, "or a path"])
    return SourceFiles(dataset, {WHOLE: [given]})
