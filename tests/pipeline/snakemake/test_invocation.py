"""What `invocation.py` reads of Snakemake, on a toy workflow without our rules."""

import json
import sys
import textwrap
from pathlib import Path

import pytest

from fedpipe.pipeline.snakemake import invocation
from tests.commands import run

pytestmark = pytest.mark.slow

HEAD = """
import json
from pathlib import Path
from fedpipe.pipeline.snakemake.invocation import Invocation

view = Invocation(workflow)

def note(**facts):
    with open("facts.jsonl", "a") as file:
        print(json.dumps(facts, default=str), file=file)
"""
RULES = """
rule last:
    input: "first.txt"
    output: "last.txt"
    shell: "cp {input} {output}"

rule first:
    output: "first.txt"
    shell: "touch {output}"
"""
CLUSTER = ["--executor=cluster-generic", "--cluster-generic-submit-cmd=sh submit.sh", "--jobs=2"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("submit.sh").write_text('sh "$1" >&2; echo 1')


def write(body, rules=RULES, path="Snakefile"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(HEAD + textwrap.dedent(body) + "\n" + textwrap.dedent(rules))


def snakemake(*words, fails=False):
    Path("facts.jsonl").write_text("")
    cores = [] if any(word.startswith(("--cores", "--jobs")) for word in words) else ["--cores=1"]
    return run([sys.executable, "-m", "snakemake", *words, *cores], Path.cwd(), fails=fails)


def facts():
    return list(map(json.loads, Path("facts.jsonl").read_text().splitlines()))


def test_the_parser_takes_targets_between_flags():
    given = invocation.parse_arguments(["a", "--cores", "3", "--keep-going", "b"])
    assert (given.targets, given.cores) == (["a", "b"], 3)
    for name in ("configfile", "directory", "profile", "executor", "jobs", "verbose", "unlock"):
        assert not getattr(given, name)
    assert not any((given.printshellcmds, given.debug, given.debug_dag, given.no_hooks))
    assert not given.ignore_incomplete


@pytest.mark.parametrize(("target", "status"), [("last.txt", 0), ("nonsense", 1)])
def test_the_command_runs_in_the_callers_process_and_returns_its_status(target, status):
    write("import os; note(pid=os.getpid())")
    program = f"""
import os
from fedpipe.pipeline.snakemake.invocation import run_in_this_process
print(run_in_this_process(["--cores=1", {target!r}]), os.getpid())
"""
    last_line = run([sys.executable, "-c", program], Path.cwd()).splitlines()[-1]
    assert last_line == f"{status} {facts()[0]['pid']}"


def test_a_snakefile_knows_its_folder_prefix_and_config_files_also_as_a_module(tmp_path):
    body = "note(folder=view.snakefile_folder, path=view.add_prefix('a'), files=view.config_files)"
    write(body, path="inner/Snakefile")
    Path("config.yaml").write_text("a: 1")
    Path("Snakefile").write_text(
        'module inner:\n    snakefile: "inner/Snakefile"\n    prefix: "p"\nuse rule * from inner\n'
    )
    folder = str(tmp_path / "inner")
    snakemake("--dry-run", "--snakefile=inner/Snakefile", "--configfile=config.yaml")
    assert facts() == [{"folder": folder, "path": "a", "files": [str(tmp_path / "config.yaml")]}]
    snakemake("--dry-run", "--configfile=config.yaml")
    assert facts()[-1] == {"folder": folder, "path": "p/a", "files": []}


def noting(facts):
    """The toy's rules, of which `first` notes these facts in an input function."""
    return RULES.replace("rule first:", f"rule first:\n    input: lambda _: note({facts}) or []")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--cores=3"], {"builds": True, "cores": 3, "keeps_going": False, "forced": []}),
        (["--dry-run"], {"builds": False, "cores": 1, "uses_conda": False, "forces_all": False}),
        (["--summary", "--forceall"], {"builds": False, "forces_all": True}),
        (["--touch", "--keep-going"], {"builds": False, "keeps_going": True}),
        (["--dry-run", *CLUSTER, "--forcerun=first"], {"cores": None, "forced": ["first"]}),
        (["--dry-run", "--sdm=conda"], {"uses_conda": True}),
        (["first.txt", "-f"], {"targets": ["first.txt"], "forced": ["first.txt"]}),
    ],
)
def test_the_command_lines_settings_are_known_in_an_input_function(words, expected):
    value = "sorted(v) if isinstance(v := getattr(view, n), set) else v"
    write(f"def value(n): return {value}", noting(f"**{{n: value(n) for n in {list(expected)}}}"))
    snakemake(*words)
    assert facts()[0] == expected


def test_a_clusters_node_is_not_the_main_process():
    write("", noting("main=view.is_main_process, cores=view.cores"))
    snakemake("first", *CLUSTER, "--seconds-between-status-checks=1")
    assert facts()[0] == {"main": True, "cores": None}
    assert not facts()[-1]["main"]


def test_a_resource_from_the_command_line_is_seen_on_its_rule():
    write("", noting("has=[view.has_resource(rule, 'x') for rule in ('first', 'last')]"))
    snakemake("--dry-run", "--set-resources=first:x=1")
    assert facts()[0] == {"has": [True, False]}


def test_snakemake_has_set_its_sigterm_handler_by_onstart():
    write("""
        import signal
        onstart:
            note(handled=callable(signal.getsignal(signal.SIGTERM)))
    """)
    snakemake()
    assert facts() == [{"handled": True}]
