"""The report in a real browser."""

import json
import os
import re
import shutil
import statistics

import numpy as np
import pytest

from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.execute import execute
from fedpipe.pipeline.planner import plan_jobs
from tests.commands import run

pytestmark = pytest.mark.slow

PROBE = """<script>addEventListener("load", () => { document.title = "seen " + JSON.stringify({
    widths: [...document.images].map(image => image.naturalWidth),
    fetched: performance.getEntriesByType("resource").length,
    overflow: document.documentElement.scrollWidth - innerWidth,
    cells: [...document.querySelectorAll(".results td")].map(cell => cell.innerText),
}) })</script>"""


def test_the_page_is_self_contained_and_shows_the_runs(built_demo, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    results, page = built_demo / "results", tmp_path / "alone.html"
    page.write_text((results / "report/index.html").read_text() + PROBE)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += [f"--user-data-dir={tmp_path}/profile", *["--no-sandbox"] * (os.geteuid() == 0)]
    dom = run([browser, *flags, "--dump-dom", page.as_uri()], tmp_path)
    seen = json.loads(re.search("<title>seen (.*?)</title>", dom)[1])

    assert len(seen["widths"]) == len(list(results.glob("report/figures/*.pdf"))) > 0
    assert min(seen["widths"]) > 0
    assert seen["fetched"] == 0
    assert seen["overflow"] <= 0
    files = results.glob("demo-fashion/runs/heterogeneity-0_*/fedavg*/*/metrics.jsonl")
    scores = [100 * json.loads(f.read_text().splitlines()[-1])["test_accuracy"] for f in files]
    assert seen["cells"][0] == f"{statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f} (2)"


def test_a_report_without_runs_escapes_special_characters_in_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = ["<script>alert(1)</script>", r"$\nosuch$", "_hidden"]
    np.savez("<b>mine.npz", x=np.arange(120.0).reshape(60, 2), y=np.array(labels * 20))
    config = {
        "datasets": {"my data": {"format": "arrays", "source": "<b>mine.npz"}},
        "experiments": [{"dataset": "my data", "clients": 3}],
    }
    for job in plan_jobs(check_config(config)).values():
        execute(job)
    page = (tmp_path / "results/report/index.html").read_text()
    assert "&lt;b&gt;mine.npz" in page
    assert "<b>" not in page
    assert "<script" not in page
    assert 'href="figures/my%20data.splits-1.pdf"' in page
    assert (tmp_path / "results/report/figures/my data.splits-1.pdf").read_bytes()[:4] == b"%PDF"
