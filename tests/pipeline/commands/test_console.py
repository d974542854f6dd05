"""What `fedpipe build`, `status` and `clean` print."""

import io
import json
import re
import sys
from pathlib import Path

import pytest
import yaml

from fedpipe.cli import main
from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.console import progress, summary
from fedpipe.pipeline.console.console import Console
from fedpipe.pipeline.job_batches.pending import PendingJobs
from fedpipe.pipeline.planner import plan_jobs
from fedpipe.pipeline.stages import log_of
from tests.commands import run
from tests.pipeline.configs import QUICK, build, config, metrics, runs, stale

BUILD = [sys.executable, "-m", "fedpipe", "build"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_a_finished_build_shows_its_tables_and_snakemake_only_on_request(demo):
    output = run(BUILD, demo)
    tables = (demo / "results/report/tables.md").read_text().splitlines()
    assert set(tables) <= set(output.splitlines())
    assert "DAG" not in output
    (log,) = demo.glob(".snakemake/log/*.output.log")
    assert "DAG" in log.read_text()
    assert "Nothing to be done" in run([*BUILD, "--show-snakemake"], demo)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-n", "demo-posts/logs/runs/"),
        ("--dag", "digraph"),
        ("--summary", "demo-pairs/splits/"),
        ("--list-rules", "build_vocab"),
        ("--list-params-changes", ""),
    ],
)
def test_flags_that_only_print_still_print_and_write_nothing(tmp_path, flags, expected):
    assert expected in run([*BUILD, flags], tmp_path)
    assert not (tmp_path / "results").exists()


@pytest.mark.slow
def test_what_stops_a_build_before_its_jobs_is_said(tmp_path):
    assert "No rule to produce nonsense" in run([*BUILD, "nonsense"], tmp_path, fails=True)
    (tmp_path / "bad.yaml").write_text("experiments: [{dataset: MNIST, client: 3}]")
    (line,) = run([*BUILD, "bad.yaml"], tmp_path, fails=True).splitlines()
    assert line.startswith("error: experiment 1: unknown key 'client'")


def planned(mapping):
    jobs = plan_jobs(check_config(mapping))
    pending = PendingJobs(jobs, (), 2)
    pending.request(jobs)
    return pending


def end(job, text):
    log_of(job).parent.mkdir(parents=True, exist_ok=True)
    log_of(job).write_text(text)


def markdown(tables, rows, columns):
    lines = [[f"r{row:03}", *["80.00 ± 1.00 (3)"] * columns] for row in range(rows + 1)]
    lines.insert(1, ["-" * len(cell) for cell in lines[0]])
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n".join(f"caption {n}\n\n{body}\n\n{'note ' * 999}\n\nmore\n" for n in range(tables))


@pytest.mark.parametrize("shape", [(1, 300, 40), (3, 9, 2), (50, 5, 3)], ids=str)
def test_the_worst_build_takes_under_60_lines(shape, capsys, monkeypatch):
    monkeypatch.setattr(progress.Progress, "_follow", lambda _: None)
    pending = planned(config("fashion", seed=[*range(60)], train=QUICK | {"lr": [0.1, 0.2]}))
    following = progress.Progress(progress.phases(pending, list(pending.jobs)), sys.stderr)
    for number, job in enumerate(pending.jobs.values()):
        end(job, f"warning: w{number}\n" * 3 + f"error: e{number}\nin two lines\x1b[2J\n")
        following._show()
    following.end()
    console, page = Console(quiet=False), Path("results/report/index.html")
    page.with_name("tables.md").write_text(markdown(*shape))
    console.dag_starting(pending.jobs, builds=True)
    console.started(pending, list(pending.jobs))
    console.report_ready(page)
    console.close(1)
    printed = "".join(capsys.readouterr())
    # The launcher may add the config's name and that of Snakemake's log.
    assert 30 < len(printed.splitlines()) < 58
    assert "\x1b" not in printed
    assert "Training: 120 of 120 runs, 120 failed" in printed
    assert "| r001 |" in printed
    assert "tables.md" in printed


def test_a_table_is_cut_between_columns_and_says_so(tmp_path):
    (tmp_path / "tables.md").write_text(markdown(1, 30, 9))
    lines = summary.tables(tmp_path / "tables.md", max_lines=20, width=80)
    rows = [line for line in lines if line.startswith("| r")]
    assert len(lines) <= 20
    assert {row[6:] for row in rows} == {" | 80.00 ± 1.00 (3)" * 3 + " |"}
    assert f"Shown are {len(rows) - 1} of 30 rows and 3 of 9 columns. tables.md has all." in lines


def test_runs_that_fail_alike_share_a_line():
    said = [(f"runs/a/seed-{n}", f"cannot write runs/a/seed-{n}/model.pt") for n in range(5)]
    assert summary.messages("error: ", [*said, ("b", "other")], 8) == [
        "error: runs/a/seed-0: cannot write runs/a/seed-0/model.pt (Likewise 4 more.)",
        "error: b: other",
    ]


def test_the_time_left_follows_from_the_rounds_done_since_the_start(monkeypatch):
    pending = planned(config("fashion", seed=[0, 1], train=QUICK | {"rounds": 100}))
    phase = progress.phases(pending, list(pending.jobs))[2]
    job = next(job for job in pending.jobs.values() if job.stage == "train")
    job.output.parent.mkdir(parents=True)
    end(job, "")
    # It resumes after round 40, and then takes a second for each.
    for now, rounds in ((1000, 40), (1010, 50)):
        monkeypatch.setattr(progress.time, "monotonic", lambda now=now: now)
        job.output.with_name("metrics.jsonl").write_text(json.dumps({"round": rounds}) + '\n{"ro')
        phase.update()
    assert re.fullmatch(r"Training: 0 of 2 runs, 25%, 02:3[01] left", str(phase))


def sweep(**flags):
    mapping = config("fashion", train=QUICK | {"loss": "mine:loss"} | flags)
    Path("config.yaml").write_text(yaml.safe_dump(mapping))
    return mapping


def edit(comment):
    Path("mine.py").write_text(
        f"from fedpipe.training.tasks.losses import hinge as loss\nimport more  # {comment}\n"
    )
    Path("more.py").touch()


def test_status_tells_complete_from_stale_and_waiting(capsys):
    edit("")
    build(sweep(lr=[0.1, 1e38]))
    sweep(lr=[0.1, 1e38, 0.3])

    def listed():
        capsys.readouterr()
        assert main(["status", "config.yaml"]) == 0
        *lines, counts = capsys.readouterr().out.splitlines()
        return [re.sub(r" +results/\S+ *", ":", line) for line in lines], counts

    lines, counts = listed()
    assert lines == ["complete:", "complete:diverged in round 1", "waiting:"]
    assert counts == "3 run(s): 2 complete, 1 waiting."
    Path("more.py").write_text("edited = True")
    assert listed()[0][0] == "stale:more.py changed"


@pytest.fixture
def cluttered(tmp_path):
    """One run, whose earlier version is in stale/."""
    for comment in ("first", "second"):
        edit(comment)
        build(sweep())
    assert len(stale(tmp_path)) == 1


@pytest.mark.parametrize("answer", ["", "n\n", "\n"])
def test_clean_deletes_nothing_without_a_yes(tmp_path, cluttered, capsys, monkeypatch, answer):
    before = set(tmp_path.rglob("[!.]*"))
    size = sum(file.stat().st_size for file in stale(tmp_path)[0].iterdir())
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    assert main(["clean", "--checkpoints"]) == 0
    said = capsys.readouterr().out
    assert f"results/fashion/stale: 1 stale run(s), {size / 1000:.1f}kB" in said
    assert "cannot be continued" in said.partition("Delete them?")[0]
    assert set(tmp_path.rglob("[!.]*")) == before


def test_clean_frees_stale_runs_and_on_request_finished_checkpoints(
    tmp_path, cluttered, monkeypatch
):
    (finished,) = runs(tmp_path)
    unfinished = finished.with_name("seed-9")
    unfinished.mkdir()
    (unfinished / "run.json").write_text('{"status": "running"}')
    (unfinished / "checkpoint.pt").write_text("needed")
    monkeypatch.setattr("sys.stdin", io.StringIO("Y\n"))
    assert main(["clean"]) == 0
    assert not (tmp_path / "results/fashion/stale").exists()
    assert (finished / "checkpoint.pt").exists()

    lines = metrics(finished)
    assert main(["clean", "results", "--checkpoints", "--yes"]) == 0
    assert list(tmp_path.rglob("checkpoint.pt")) == [unfinished / "checkpoint.pt"]
    assert build(sweep()) == []
    assert metrics(finished) == lines
