"""Writing the report: a self-contained HTML page, and its tables and figures for a paper."""

import hashlib
import itertools
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, nullcontext, suppress
from multiprocessing import get_context
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedpipe.errors import FedpipeError
from fedpipe.report import markup
from fedpipe.report.citations import citations
from fedpipe.report.conditions import format_params
from fedpipe.report.run_groups import each_run_once, group_runs, tuning_marks
from fedpipe.report.runs import Run, read_runs, summary_csv
from fedpipe.report.sections import Section, build_sections, missing_runs_note
from fedpipe.store import tensorboard
from fedpipe.store.atomic import atomic_path, read_json, remove_leftovers, write_json
from fedpipe.store.digest import file_sha256
from fedpipe.store.manifest import read_manifest


def write_report(manifest_path: Path, page: Path, cores: int = 1) -> None:
    """Write `page`, and beside it summary.csv, tables.md, tables.tex and the figures as PDF."""
    results, folder = manifest_path.parent, page.parent
    manifest = read_manifest(manifest_path)
    entries = manifest["artifacts"]
    groups = group_runs(read_runs(results, manifest), manifest)
    with ProcessPoolExecutor(1, get_context("fork")) if cores > 1 else nullcontext() as beside:
        sections = build_sections(results, entries, groups, beside)

    runs = each_run_once(groups)
    missing = manifest["params"].get("missing", {})
    noted = {path for group in groups for path in group.missing}
    other_notes = missing_runs_note(path for path in missing if path not in noted)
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
    files = {folder / p.path: p.pdf for section in sections for p in section.pictures}
    files[folder / "summary.csv"] = summary_csv(runs, tuning_marks(groups)).encode()
    files[folder / "tables.md"] = "\n".join(
        [*itertools.chain(*map(_markdown, sections)), *map(markup.paragraph, other_notes)]
    ).encode()
    files[folder / "tables.tex"] = "\n".join(
        markup.latex(table) for section in sections for table in section.tables
    ).encode()
    with_events = runs if manifest["params"].get("tensorboard") else ()
    _write_event_files(folder / tensorboard.FOLDER, with_events)
    # No file is renamed until all are written, so a failure cannot mix two reports. The page,
    # which tells a build that the report is current, is renamed last.
    with ExitStack() as renames:
        for path, contents in {page: html.encode(), **files}.items():
            remove_leftovers(path)
            renames.enter_context(atomic_path(path)).write_bytes(contents)
    _replace_figures(
        folder, {picture.path: picture.pdf for s in sections for picture in s.pictures}
    )


def _replace_figures(folder: Path, figures: dict[str, bytes]) -> None:
    """Delete the figures that only the last report had, unless the user has changed them."""
    listing = folder / ".figures.json"
    with suppress(FedpipeError):  # there was no report
        for name, sha256 in read_json(listing).items():
            old = folder / "figures" / Path(name).name
            if name not in figures and old.is_file() and file_sha256(old) == sha256:
                old.unlink()
    write_json(listing, {name: hashlib.sha256(pdf).hexdigest() for name, pdf in figures.items()})


def _write_event_files(folder: Path, runs: Iterable[Run]) -> None:
    places = {folder / run.entry["path"].replace("/runs/", "/", 1): run for run in runs}
    tensorboard.remove_event_files(folder, keep=places)
    for place, run in places.items():
        tensorboard.write_event_file(place, run.lines)


def _markdown(section: Section) -> list[str]:
    """Return a dataset's part of tables.md: its tables, or if it has none its warnings."""
    warnings = (f"Warning about {section.name}: {text}" for text in section.warnings)
    return [*map(markup.markdown, section.tables)] or [*map(markup.paragraph, warnings)]
