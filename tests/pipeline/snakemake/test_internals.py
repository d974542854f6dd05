"""Each assumption that `internals.py` makes of Snakemake, on a toy workflow without our rules."""

import json
import sys
import textwrap
from pathlib import Path

import pytest

from fedpipe.pipeline.snakemake import internals
from tests.commands import run

pytestmark = pytest.mark.slow

HEAD = """
import json
from pathlib import Path
from fedpipe.pipeline.snakemake.internals import Snakemake

view = Snakemake(workflow)

def note(**facts):
    with open("facts.jsonl", "a") as file:
        print(json.dumps(facts, default=str), file=file)
"""
RULES = """
rule last:
    input: "first.txt"
    output: "last.txt"
    shell: "echo last >> ran; cp {input} {output}"

rule first:
    output: "first.txt"
    shell: "echo first >> ran; touch {output}"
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
    for name in ("facts.jsonl", "ran"):
        Path(name).write_text("")
    cores = [] if any(word.startswith(("--cores", "--jobs")) for word in words) else ["--cores=1"]
    return run([sys.executable, "-m", "snakemake", *words, *cores], Path.cwd(), fails=fails)


def facts():
    return list(map(json.loads, Path("facts.jsonl").read_text().splitlines()))


def ran():
    return Path("ran").read_text().split()


def test_the_parser_takes_targets_between_flags():
    given = internals.parse_arguments(["a", "--cores", "3", "--keep-going", "b"])
    assert (given.targets, given.cores) == (["a", "b"], 3)
    for name in ("configfile", "directory", "profile", "executor", "jobs", "verbose"):
        assert not getattr(given, name)
    assert not any((given.printshellcmds, given.debug, given.debug_dag, given.no_hooks))


@pytest.mark.parametrize(("target", "status"), [("last.txt", 0), ("nonsense", 1)])
def test_the_command_runs_in_the_callers_process_and_returns_its_status(target, status):
    write("import os; note(pid=os.getpid())")
    program = f"""
import os
from fedpipe.pipeline.snakemake.internals import run_in_this_process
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


def test_an_included_rule_can_be_made_the_default_target():
    write("", path="inner/Snakefile")
    Path("Snakefile").write_text('include: "inner/Snakefile"\nview.set_default_target("first")\n')
    snakemake()
    assert ran() == ["first"]


def test_before_dag_comes_before_any_input_function_and_after_success_comes_last():
    write(
        """
        view.before_dag(lambda: note(event="before"))
        view.after_success(lambda: note(event="after", built=Path("out").exists()))
        """,
        """
        rule out:
            input: lambda _: note(event="input") or []
            output: touch("out")
            shell: "test ! -e fail"
        """,
    )
    for words in (["--no-hooks"], []):  # the second time, there is nothing to be done
        snakemake(*words)
        assert facts()[:2] == [{"event": "before"}, {"event": "input"}]
        assert facts()[-1] == {"event": "after", "built": True}
    Path("fail").touch()
    snakemake("--forceall", fails=True)
    assert "after" not in [fact["event"] for fact in facts()]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--cores=3"], {"executes": True, "builds": True, "cores": 3, "keeps_going": False}),
        (["--dry-run"], {"executes": False, "builds": False, "cores": 1, "uses_conda": False}),
        (["--summary"], {"executes": False, "builds": False}),
        (["--touch", "--keep-going"], {"executes": True, "builds": False, "keeps_going": True}),
        (["--dry-run", *CLUSTER], {"cores": None}),
        (["--dry-run", "--sdm=conda"], {"uses_conda": True}),
        (["first.txt", "last"], {"targets": ["first.txt"]}),
    ],
)
def test_the_command_lines_settings_are_known_before_the_dag(words, expected):
    write(f"view.before_dag(lambda: note(**{{n: getattr(view, n) for n in {list(expected)}}}))")
    snakemake(*words)
    assert facts() == [expected]


def test_a_clusters_node_is_not_the_main_process():
    write("""
        view.before_dag(lambda: note(main=view.is_main_process, cores=view.cores))
        view.after_success(lambda: view.is_main_process and note(submits_only=view.submits_only))
    """)
    snakemake("first", *CLUSTER, "--seconds-between-status-checks=1")
    submitter, node, end = facts()
    assert submitter == {"main": True, "cores": None}
    assert (node["main"], end) == (False, {"submits_only": False})
    snakemake("last", *CLUSTER, "--immediate-submit", "--notemp")
    assert facts()[-1] == {"submits_only": True}


def test_a_resource_from_the_command_line_is_seen_on_its_rule():
    write(
        "view.before_dag(lambda: note(has=[view.has_resource(r, 'x') for r in ('first','last')]))"
    )
    snakemake("--dry-run", "--set-resources=first:x=1")
    assert facts() == [{"has": [True, False]}]


@pytest.mark.parametrize(
    ("words", "forced"),
    [
        ([], []),
        (["--forcerun=first"], ["first"]),
        (["--forcerun=last.txt"], ["last"]),
        (["last.txt", "--force"], ["last"]),
        (["--forceall"], ["first", "last"]),
    ],
)
def test_what_the_user_forces_is_known_before_the_dag(words, forced):
    write("""
        view.before_dag(
            lambda: note(forced=[n for n in ("first", "last") if view.is_forced(Path(f"{n}.txt"))])
        )
    """)
    snakemake(*words, "--dry-run")
    assert facts() == [{"forced": forced}]


def test_an_output_can_be_forced_from_its_own_input_function():
    force = 'lambda _: config and view.force(Path("first.txt")) or []'
    write("", RULES.replace("rule first:", f"rule first:\n    input: {force}"))
    snakemake()
    snakemake()
    assert ran() == []
    snakemake("--config=force=1")
    assert ran() == ["first", "last"]


def test_the_dag_tells_what_will_run_and_what_the_targets_need():
    write("""
        onstart:
            note(to_build=list(view.outputs_to_build()))
        view.after_success(lambda: note(needed=sorted(view.dag_outputs())))
    """)
    snakemake("--until=first")
    assert facts() == [{"to_build": ["first.txt"]}, {"needed": ["first.txt"]}]
    snakemake()
    assert facts() == [{"to_build": ["last.txt"]}, {"needed": ["first.txt", "last.txt"]}]


IGNORING = """
    if config:
        view.before_dag(lambda: view.ignore_metadata(Path("results"), [Path("last.txt")]))
"""


@pytest.mark.parametrize(
    "edit", [('input: "first.txt"', 'input: "first.txt", "ran"'), ("cp", "mv")]
)
def test_changed_inputs_and_code_can_be_ignored(edit):
    write("")
    snakemake()
    rules = RULES.replace(*edit).replace('"ran"', 'ancient("ran")')
    write(IGNORING, rules)
    assert "Nothing to be done" not in snakemake("--dry-run")
    assert "Nothing to be done" in snakemake("--dry-run", "--config=ignore=1")


KILLED = """
    rule out:
        output: "results/out"
        shell: "touch {output}; kill -9 $(cat pid)"
"""


def kill_a_build():
    write("import os; Path('pid').write_text(str(os.getpid()))", KILLED)
    snakemake(fails=True)


def test_an_output_of_a_killed_build_can_be_taken_as_complete():
    kill_a_build()
    write(IGNORING, KILLED)
    assert "incomplete" in snakemake("--dry-run", fails=True)
    assert "Nothing to be done" in snakemake("--dry-run", "--config=ignore=1")


def test_only_the_lock_of_the_named_folder_is_removed():
    kill_a_build()
    rules = KILLED.replace("; kill -9 $(cat pid)", "")
    write("view.before_dag(lambda: view.unlock(Path(config['folder'])))", rules)
    assert "locked" in snakemake("--rerun-incomplete", "--config=folder=other", fails=True)
    snakemake("--rerun-incomplete", "--config=folder=results")


def test_a_job_without_a_command_keeps_an_output_that_appeared_early_and_can_be_quiet():
    rules = """
        rule placeholder:
            input: "marker"
            output: "out"

        rule batch:
            output: touch("marker")
            shell: "echo kept > out"
    """
    for body, warns in (("", True), ("view.allow_early_outputs('placeholder')", False)):
        write(body, rules)
        assert ("were not present when the DAG was created" in snakemake()) == warns
        assert Path("out").read_text() == "kept\n"
        for name in ("out", "marker"):
            Path(name).unlink()


def test_snakemake_has_set_its_sigterm_handler_by_onstart():
    write("""
        import signal
        onstart:
            note(handled=callable(signal.getsignal(signal.SIGTERM)))
    """)
    snakemake()
    assert facts() == [{"handled": True}]
