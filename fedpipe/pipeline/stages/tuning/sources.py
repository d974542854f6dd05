"""The earlier runs that a choice rests on, and the values that `tuned_from` takes from them."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.options import normalize_name
from fedpipe.pipeline import part_arguments
from fedpipe.pipeline.checked_config import AUTO, DatasetConfig
from fedpipe.pipeline.job import Job, Params
from fedpipe.pipeline.stages.base import Plan, Shown
from fedpipe.pipeline.stages.train.planning import Site, conditions
from fedpipe.report.conditions import is_tuned
from fedpipe.report.runs import Run
from fedpipe.sources.parts import PART_WORDS
from fedpipe.store.artifact import settings_of
from fedpipe.store.run import RunFolder
from fedpipe.training.settings.resolve import applies, resolve_settings
from fedpipe.training.settings.slots import ARGUMENT_KEYS

_Items = frozenset[tuple[str, str]]

_WITHOUT_VALIDATION = "idx", "cifar10", "cifar100", "sent140"  # as the catalog's files are
_ONE_PART = re.compile(r"\.(csv|tsv|jsonl?|parquet|arff|txt)(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
_VALIDATION = re.compile(rf"{PART_WORDS['val']}|[*?]", re.IGNORECASE)


def require_validation_rows(dataset: DatasetConfig, split: Params, why: str) -> None:
    """Refuse a split that is known to have none. A folder or archive must first be read."""
    locations = dataset.source.locations or {}
    if split["val_ratio"] or "file" in split or "val" in locations:
        return
    if places := [p for some in locations.values() for p in some if not p.startswith("demo:")]:
        names = (Path(place).name for place in places)
        has_none = all(_ONE_PART.search(name) and not _VALIDATION.search(name) for name in names)
    else:
        has_none = dataset.format in _WITHOUT_VALIDATION
    if has_none:
        raise FedpipeError(
            f"{why}, and {dataset.name} has no validation rows. Give the experiment a `val_ratio`, "
            "such as 0.1."
        )


def stored_run(folder: RunFolder, paused: Sequence[Params] | None = None) -> Run:
    """Return as much of a run as tuning needs. `paused` are its metrics at a search's pause."""
    record, seed = folder.record(), int(folder.path.name.removeprefix("seed-"))
    entry = {
        "path": "/".join(folder.path.parts[-5:]),
        "params": settings_of(folder.job()["params"]),
        "status": "complete" if paused else record["status"],
    }
    # How it ended later is not known at the pause.
    if paused and len(paused) < record["settings"]["rounds"]:
        record = record | {"exploded": False}
    return Run(entry, {"params": {"seed": seed}, "skew": {}}, record, paused or folder.metrics())


class Cells:
    """The cells of a table, with the jobs that are planned for each."""

    def __init__(
        self, plan: Plan, table: str, planned: Mapping[Path, Job], tune: Collection[str]
    ) -> None:
        self._table, self._tune = table, tune
        self._cells: dict[str, dict[_Items, dict[_Items, list[Shown]]]] = defaultdict(
            lambda: defaultdict(lambda: defaultdict(list))
        )
        if not (shown := plan.table(table)):
            others = (one for one in plan.config.experiments if not one.tuned_from)
            names = {name: None for one in others for name in one.tables if name}
            raise unknown_name("table", table, names or ["(none: give an experiment a `table`)"])
        for one in shown:
            split = planned[planned[one.output].inputs["split"]].params
            row = frozenset(conditions(one.settings[0][1], tune))
            self._cells[split["dataset"]][row][_items(split)].append(one)

    def nearest(self, site: Site, flags: Params) -> list[Shown]:
        """Return the cell of the run's algorithm, or label, that differs from it in fewest keys."""
        if not (rows := self._cells.get(site.dataset.name)):
            raise FedpipeError(f"the table {self._table} has no runs on {site.dataset.name}.")
        own, name = frozenset(conditions(flags, self._tune)), flags["label"] or flags["algorithm"]
        alike = (
            [row for row in rows if ("algorithm", repr(flags["algorithm"])) in row]
            or [row for row in rows if flags["label"] and ("label", repr(flags["label"])) in row]
            or list(rows)[: len(rows) == 1]
        )
        if not alike:
            raise FedpipeError(
                f"no row of the table {self._table} has the `algorithm` or `label` of {name}."
            )
        columns = rows[self._closest(alike, own, f"rows for {name}")]
        split = _items({"dataset": site.dataset.name, **site.settings})
        return columns[self._closest(columns, split, f"splits like {site.split.parent.name}")]

    def _closest(self, found: Collection[_Items], own: _Items, what: str) -> _Items:
        distances = {one: len({key for key, _ in one ^ own}) for one in found}
        first, *tied = (one for one in found if distances[one] == min(distances.values()))
        if tied:
            keys = sorted({key for one in tied for key, _ in one ^ first})
            raise FedpipeError(
                f"the table {self._table} has several {what}, which differ in {', '.join(keys)}. "
                "Give this experiment the values of one of them."
            )
        return first


def _items(split: Params) -> _Items:
    return frozenset((k, repr(v)) for k, v in split.items() if k not in ("seed", "file_sha256"))


def what_is_taken(
    cell: Sequence[Shown], given: Params, tune: Collection[str]
) -> tuple[list[str], list[tuple[Params, Params]]]:
    """Return the tuned keys that the cell sets and `given` leaves out, and each possible outcome.

    What the cell leaves at a default is not taken, as that may depend on what `given` changes.
    """
    candidates = list({repr(pair): pair for one in cell for pair in one.settings}.values())
    keys = set()
    for values, flags in candidates:
        for key in values:
            has_parts = key in ARGUMENT_KEYS or (key == "model_args" and key not in tune)
            keys |= {f"{key}.{name}" for name in flags.get(key) or ()} if has_parts else {key}
    taken = sorted(key for key in keys if is_tuned(key, tune) and _is_open(key, given))
    outcomes = (with_values(given, taken, flags) for _, flags in candidates)
    distinct = list({repr(one): one for one in outcomes}.values())
    # A rate that a search is yet to choose counts as set, for a table that takes from this one.
    rate = {"lr": AUTO} if "lr" in taken else {}
    return taken, [(rate | one, resolve_settings(one)) for one in distinct]


def _is_open(key: str, given: Params) -> bool:
    key, _, argument = key.partition(".")
    if not argument:
        return key not in given and (key == "decay" or applies(key, given))
    if normalize_name(argument) in map(normalize_name, given.get(key) or ()):
        return False
    return key not in ARGUMENT_KEYS or (
        applies(key, given) and bool(part_arguments.taken(key, {**given, key: {argument: 0}}))
    )


def with_values(given: Params, keys: Sequence[str], chosen: Params) -> dict[str, Any]:
    """Return `given` with those of the `chosen` values of `keys` that have an effect in it."""
    values = dict(given)
    for key, _, argument in (key.partition(".") for key in keys):
        if argument and argument in (chosen.get(key) or ()):
            values[key] = {**(values.get(key) or {}), argument: chosen[key][argument]}
        elif not argument and chosen.get(key) not in (None, AUTO):
            values[key] = chosen[key]
    return {key: value for key, value in values.items() if key in given or applies(key, values)}
