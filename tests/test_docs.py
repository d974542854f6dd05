"""The manual's commands, snippets, configs and links."""

import os
import re
import sys
from importlib import import_module
from pathlib import Path

import pytest
import yaml

from fedpipe.pipeline.config.check import check_config
from tests.commands import run
from tests.samples import ROOT

PAGES = [ROOT / f"{name}.md" for name in ("README", "CHANGELOG", "CONTRIBUTING", "config/README")]
PAGES += sorted(ROOT.glob("docs/**/*.md"))
FENCE = re.compile(r"(<!-- not run -->\n)?^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def blocks(page, *languages):
    found = FENCE.findall(page.read_text(encoding="utf-8"))
    return [(kind, text) for excused, kind, text in found if kind in languages and not excused]


def pages(*languages):
    chosen = [page for page in PAGES if not languages or blocks(page, *languages)]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.mark.slow
@pages("python", "sh")
def test_a_pages_commands_and_snippets_run_in_order(page, demo):
    """In one Python process, beside the demo's results. The tutorial gets an empty folder."""
    folder = demo
    if page.name == "tutorial.md":
        (folder := demo / "empty").mkdir()
    else:
        for name in ("config", "docs", "examples", "train.py"):
            (folder / name).symlink_to(ROOT / name)
    shell = "__import__('subprocess').run(['bash', '-ec', {!r}], check=True)\n".format
    steps = [
        text if kind == "python" else shell(text) for kind, text in blocks(page, "python", "sh")
    ]
    (folder / "page.py").write_text("\n".join(steps), encoding="utf-8")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    run([sys.executable, "page.py"], folder, env=os.environ | {"PATH": path})


@pages("yaml")
def test_a_pages_configs_are_valid(page):
    for _, text in blocks(page, "yaml"):
        check_config(yaml.safe_load(text))


def anchors(page):
    titles = re.findall("^#+ (.*)", FENCE.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pages()
def test_a_pages_links_lead_somewhere(page):
    prose = FENCE.sub("", page.read_text(encoding="utf-8"))
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_files_that_the_architecture_names_exist():
    text = (ROOT / "docs/reference/architecture.md").read_text(encoding="utf-8")
    named = set(re.findall(r"`([a-z_/]+(?:\.py|/))`", text)) - {"data_loader.py", "results/"}
    inner = ("", "sources/formats", "training", "training/executor", "training/settings")
    folders = [ROOT, *(ROOT / "fedpipe" / name for name in inner)]
    assert named
    assert [name for name in named if not any((one / name).exists() for one in folders)] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if str(page.relative_to(ROOT)) not in readme] == []


@pytest.mark.parametrize("module", ["", ".compat", ".partition", ".text", ".training"])
def test_the_reference_lists_every_public_name(module):
    reference = (ROOT / "docs/reference/python.md").read_text(encoding="utf-8")
    names = import_module(f"fedpipe{module}").__all__
    assert [name for name in names if not re.search(f"`{name}[`(]", reference)] == []
