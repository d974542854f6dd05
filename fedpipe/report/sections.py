"""What the report shows for each dataset: its tables, figures and splits."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from pathlib import Path

from fedpipe.errors import nearest_name
from fedpipe.report.conditions import sort_key
from fedpipe.report.differences import differences
from fedpipe.report.figures import Picture, result_pictures, split_pictures
from fedpipe.report.further_tables import in_metrics, suitable_metrics, until_target
from fedpipe.report.manifest_entries import ManifestEntry
from fedpipe.report.metrics import BY_NAME, COSTS, find_metric
from fedpipe.report.names import column_names
from fedpipe.report.reported import recorded_metrics, target_metric
from fedpipe.report.run_groups import RunGroup
from fedpipe.report.table import Table

_MAX_MISSING_NAMED = 10
_LONGEST_FILE_NAME = 40  # in letters, of which each may take 4 of a file name's 255 bytes


@dataclass
class Results:
    """The tables and figures of one group of runs."""

    group: RunGroup
    tables: list[Table]  # the main table first, and then those that the config asks for
    further: list[Table]  # only on the page
    pictures: list[Picture]


@dataclass
class Section:
    """Everything that the page shows for one dataset."""

    name: str
    data: ManifestEntry
    sources: list[ManifestEntry]
    settings: dict[str, list[ManifestEntry]]  # by label: a split for each seed
    results: list[Results] = field(default_factory=list)
    splits: list[Picture] = field(default_factory=list)

    @property
    def tables(self) -> list[Table]:
        return [table for one in self.results for table in one.tables]

    @property
    def pictures(self) -> list[Picture]:
        return [*(picture for one in self.results for picture in one.pictures), *self.splits]

    @property
    def warnings(self) -> list[str]:
        return self.data.get("warnings", [])


def build_sections(
    results: Path,
    entries: Sequence[ManifestEntry],
    groups: Sequence[RunGroup],
    beside: Executor | None = None,
) -> list[Section]:
    """Return a section for each dataset among the manifest's `entries`.

    `beside` draws the splits while this process makes the tables and draws the results.
    """
    sections = []
    stems = _file_stems(groups)
    for name, of_dataset in itertools.groupby(entries, lambda entry: entry["dataset"]):
        section = _section(name, list(of_dataset))
        first_seeds = [results / splits[0]["path"] for splits in section.settings.values()]
        drawn = beside.submit(split_pictures, name, first_seeds) if beside else None
        own = [group for group in groups if group.dataset == name]
        tabulated = [_tables(group, stems[name, group.name], section.warnings) for group in own]
        rows = list(dict.fromkeys(row for tables, _ in tabulated for row in tables[0].rows))
        for group, (tables, further) in zip(own, tabulated, strict=True):
            table = replace(tables[0], all_rows=rows)
            others = in_metrics(table, (one for one in group.listed if one not in COSTS))
            pictures = result_pictures(table, others, results, stems[name, group.name])
            section.results.append(Results(group, tables, further, pictures))
        section.splits = drawn.result() if drawn else split_pictures(name, first_seeds)
        sections.append(section)
    return sections


def missing_runs_note(paths: Iterable[str]) -> list[str]:
    """Return a list of one note that names the missing runs, or [] if there are none."""
    if not (absent := list(paths)):
        return []
    more = " and others, which the report's page lists" * (len(absent) > _MAX_MISSING_NAMED)
    return [f"{len(absent):,} run(s) are missing: {', '.join(absent[:_MAX_MISSING_NAMED])}{more}."]


def _section(name: str, entries: Sequence[ManifestEntry]) -> Section:
    seeds: dict[str, list[ManifestEntry]] = {}
    for entry in entries:
        if entry["stage"] == "split":
            seeds.setdefault(entry["path"].split("/")[2], []).append(entry)
    params = {setting: splits[0]["params"] for setting, splits in seeds.items()}
    labels, shared = column_names(dict(sorted(params.items(), key=lambda one: sort_key(one[1]))))
    return Section(
        name,
        data=next(entry for entry in entries if entry["stage"] == "data"),
        sources=[source for entry in entries for source in entry.get("sources", ())],
        settings={
            label or shared: sorted(seeds[setting], key=lambda split: split["params"]["seed"])
            for setting, label in labels.items()
        },
    )


def _file_stems(groups: Sequence[RunGroup]) -> dict[tuple[str, str], str]:
    """Return how the file names of each group's figures start. No two are alike, in any case."""
    stems, taken = {}, set()
    for group in groups:
        word = re.sub(r"[^\w-]+", "-", group.name)[:_LONGEST_FILE_NAME]
        stem = f"{group.dataset}.{word}" if word else group.dataset
        while stem.casefold() in taken:
            stem += "_"
        stems[group.dataset, group.name] = stem
        taken.add(stem.casefold())
    return stems


def _tables(group: RunGroup, stem: str, of_data: Sequence[str]) -> tuple[list[Table], list[Table]]:
    """Return the tables for a paper, and the further ones for the page."""
    table, listed, baseline = group.table, group.listed, group.settings["baseline"]
    warnings = [*_warnings(table, of_data), *missing_runs_note(group.missing)]
    table = replace(table, warnings=warnings, notes=[*table.notes, *_absent_metrics(group)])
    tables = _citable([table, *in_metrics(table, listed)], f"tab:{stem}:")
    if baseline:
        paired = [differences(one, baseline) for one in tables if one.metric not in COSTS]
        tables += _citable(filter(None, paired), f"tab:{stem}:difference:")
        if not paired[0] and len(table.rows) > 1:
            table.notes.append(f"No row is paired with the baseline {baseline}.")
    if (target := group.settings["target"]) is not None:
        costs = until_target(table, target_metric(group.runs, listed), target)
        tables += _citable(costs, f"tab:{stem}:target:")
    return tables, in_metrics(table, (m for m in suitable_metrics(table) if m not in listed))


def _absent_metrics(group: RunGroup) -> list[str]:
    """Return a list of one note on the names in `report` that no run has, or []."""
    scores, lowest = (group.settings[key] or () for key in ("metrics", "minimize"))
    known = recorded_metrics(group.runs) if scores or lowest else {}
    absent = [name for name in scores if not find_metric(name, known)]
    # A misspelt `minimize` would have the worst value chosen.
    logged = [name for name in known if name not in BY_NAME]
    absent += [name for name in lowest if logged and not find_metric(name, logged)]
    if not absent:
        return []
    near = dict.fromkeys(nearest_name(name, known) for name in absent if name not in BY_NAME)
    hint = "".join(f" Did you mean {name}?" for name in near if name)
    where = "table" if group.name else "dataset"
    return [f"No run of this {where} has {' or '.join(dict.fromkeys(absent))}.{hint}"]


def _warnings(table: Table, of_data: Sequence[str]) -> list[str]:
    """Return the warnings of the table's data, and of its runs with the rows that they concern."""
    rows: dict[str, dict[str, None]] = defaultdict(dict)
    for (row, _), cell in table.cells.items():
        for text in (text for run in cell.runs for text in run.record.get("warnings", ())):
            rows[text][row] = None
    of_runs = [f"Warning about {'; '.join(rows[text])}: {text}" for text in rows]
    return [*(f"Warning about {table.dataset}: {text}" for text in of_data), *of_runs]


def _citable(tables: Iterable[Table], prefix: str) -> list[Table]:
    return [replace(table, reference=prefix + table.metric.name) for table in tables]
