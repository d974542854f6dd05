"""Writing the report: a self-contained HTML page, and its tables and figures for a paper."""

import base64
import io
import itertools
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure

from fedpipe.report import curves, markup
from fedpipe.report.citations import citations
from fedpipe.report.conditions import TUNED_FLAGS, format_params
from fedpipe.report.manifest_entries import ManifestEntry
from fedpipe.report.pictures import split_figure
from fedpipe.report.runs import Run, read_runs, summary_csv
from fedpipe.report.table import Table, split_labels, tabulate
from fedpipe.store.atomic import atomic_path, remove_leftovers
from fedpipe.store.manifest import read_manifest
from fedpipe.store.split import SplitFile

_MAX_MISSING_NAMED = 10
_MAX_PICTURES = 12
_PICTURES_ACROSS = 3


@dataclass(frozen=True)
class _Picture:
    caption: str
    path: str
    pdf: bytes
    png: str  # in base 64


@dataclass
class _Section:
    """Everything that the page shows for one dataset."""

    name: str
    data: ManifestEntry
    sources: list[ManifestEntry]
    settings: dict[str, list[ManifestEntry]]  # by label: a split for each seed
    runs: list[Run]
    table: Table | None
    results: list[_Picture] = field(default_factory=list)
    splits: list[_Picture] = field(default_factory=list)

    @property
    def warnings(self) -> list[str]:
        return self.data.get("warnings", [])


def write_report(manifest_path: Path, page: Path) -> None:
    """Write `page`, and beside it summary.csv, tables.md, tables.tex and the figures as PDF."""
    results, folder = manifest_path.parent, page.parent
    manifest = read_manifest(manifest_path)
    entries = manifest["artifacts"]
    runs = read_runs(results, entries, manifest["params"].get("labels", {}))
    tune = manifest["params"].get("tune", TUNED_FLAGS)
    sections = []
    for name, group in itertools.groupby(entries, lambda entry: entry["dataset"]):
        own_runs = [run for run in runs if run.entry["dataset"] == name]
        section = _section(name, list(group), own_runs, tune)
        _add_pictures(section, results)
        sections.append(section)

    tables = [section.table for section in sections if section.table]
    missing = manifest["params"].get("missing", {})
    for table in tables:
        table.notes.extend(
            _missing_runs_note(p for p in missing if p.startswith(f"{table.dataset}/"))
        )
    shown = {table.dataset for table in tables}
    other_notes = _missing_runs_note(
        path for path in missing if path.partition("/")[0] not in shown
    )
    templates = Environment(
        loader=PackageLoader("fedpipe.report", "."), autoescape=True, undefined=StrictUndefined
    )
    html = templates.get_template("page.html").render(
        sections=sections,
        manifest=manifest,
        missing=missing,
        hardware=sorted({format_params(r.record["hardware"], r.record["hardware"]) for r in runs}),
        citations=citations(entries),
        format_params=format_params,
    )
    files = {
        folder / p.path: p.pdf for section in sections for p in (*section.results, *section.splits)
    }
    files[folder / "summary.csv"] = summary_csv(runs).encode()
    files[folder / "tables.md"] = "\n".join(
        [*itertools.chain(*map(_markdown, sections)), *map(markup.paragraph, other_notes)]
    ).encode()
    files[folder / "tables.tex"] = "\n".join(map(markup.latex, tables)).encode()
    # No file is renamed until all are written, so a failure cannot mix two reports. The page,
    # which tells a build that the report is current, is renamed last.
    with ExitStack() as renames:
        for path, contents in {page: html.encode(), **files}.items():
            remove_leftovers(path)
            renames.enter_context(atomic_path(path)).write_bytes(contents)
    for old in {*folder.glob("figures/*.pdf")} - files.keys():
        old.unlink()


def _markdown(section: _Section) -> list[str]:
    """Return a dataset's part of tables.md: its table, and its warnings as notes."""
    warnings = [f"Warning about {section.name}: {text}" for text in section.warnings]
    table = [markup.markdown(section.table)] if section.table else []
    return [*table, *map(markup.paragraph, warnings)]


def _missing_runs_note(paths: Iterable[str]) -> list[str]:
    """Return a list of one note that names the missing runs, or [] if there are none."""
    if not (absent := list(paths)):
        return []
    more = " and others, which the report's page lists" * (len(absent) > _MAX_MISSING_NAMED)
    return [f"{len(absent):,} run(s) are missing: {', '.join(absent[:_MAX_MISSING_NAMED])}{more}."]


def _section(
    name: str, entries: Sequence[ManifestEntry], runs: list[Run], tune: Sequence[str]
) -> _Section:
    seeds: dict[str, list[ManifestEntry]] = {}
    for entry in entries:
        if entry["stage"] == "split":
            seeds.setdefault(entry["path"].split("/")[2], []).append(entry)
    labels = split_labels({setting: splits[0]["params"] for setting, splits in seeds.items()})
    return _Section(
        name,
        data=next(entry for entry in entries if entry["stage"] == "data"),
        sources=[source for entry in entries for source in entry.get("sources", ())],
        settings={
            label: sorted(seeds[setting], key=lambda split: split["params"]["seed"])
            for setting, label in labels.items()
        },
        runs=runs,
        table=tabulate(name, runs, tune) if runs else None,
    )


def _add_pictures(section: _Section, results: Path) -> None:
    def picture(figure: Figure, name: str, caption: str) -> _Picture:
        pdf, png = _render(figure, "pdf"), base64.b64encode(_render(figure, "png")).decode()
        return _Picture(caption, f"figures/{section.name}.{name}.pdf", pdf, png)

    if (table := section.table) and any(cell.values for cell in table.cells.values()):
        caption = "Learning curves: the mean over seeds, with a band of one standard deviation."
        caption += _truncation_note(len(table.columns), curves.MAX_PANELS, "splits")
        caption += _truncation_note(len(table.rows), curves.MAX_LINES, "rows")
        section.results.append(picture(curves.learning_curves(table), "curves", caption))
        if len(table.columns) > 1 and section.runs[0].split["skew"].get("hellinger") is not None:
            caption = "The final result against the label skew that each split achieved."
            section.results.append(picture(curves.against_skew(table), "skew", caption))
        if len({cell.skew("rotation_gap") for cell in table.cells.values()}) > 1:
            figure = curves.against_skew(table, "rotation_gap")
            caption = "The final result against how far the clients' images are turned apart."
            section.results.append(picture(figure, "rotation", caption))

    first_seeds = curves.evenly_spaced(
        [splits[0] for splits in section.settings.values()], _MAX_PICTURES
    )
    caption = "Labels and sizes of the clients, at each setting's first seed."
    caption += _truncation_note(len(section.settings), _MAX_PICTURES, "settings")
    for number, start in enumerate(range(0, len(first_seeds), _PICTURES_ACROSS), 1):
        splits = [
            SplitFile(results / e["path"]) for e in first_seeds[start : start + _PICTURES_ACROSS]
        ]
        section.splits.append(picture(split_figure(splits), f"splits-{number}", caption))


def _truncation_note(count: int, limit: int, things: str) -> str:
    return f" Shown are {limit} of the {count:,} {things}." if count > limit else ""


def _render(figure: Figure, kind: Literal["pdf", "png"]) -> bytes:
    image = io.BytesIO()
    # TrueType, as many publishers refuse Type 3 fonts; no date, so equal results are equal files.
    with rc_context({"pdf.fonttype": 42}):
        undated = {"CreationDate": None} if kind == "pdf" else None
        figure.savefig(image, format=kind, dpi=140, metadata=undated)
    return image.getvalue()
