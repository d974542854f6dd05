"""Running the product's commands as a user would, and reading what they leave."""

import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import h5py
import psutil
import yaml

from tests.samples import ROOT


@contextmanager
def started(command, folder, **options):
    """A process that is ended with the block, and so are its descendants."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    with subprocess.Popen(list(map(str, command)), cwd=folder, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                kill_descendants(process)
                process.kill()


def kill_descendants(process):
    # One by one, since torchrun gives each rank a process group of its own.
    for descendant in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            descendant.kill()


def run(command, folder, fails=False, **options):
    """The command's output."""
    with started(command, folder, **options) as process:
        output, _ = process.communicate(timeout=900)
    assert bool(process.returncode) == fails, output
    return output


def snakemake_command(folder, config, *flags):
    """With `config` saved in `folder`; None is the demo."""
    folder.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "snakemake", *flags, "-s", ROOT / "Snakefile", "-d", folder]
    if not {"--cores", "--profile"} & set(flags):
        command += ["--cores", "2"]
    if config is not None:
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        command += ["--configfile", folder / "config.yaml"]
    return command


def snakemake(folder, config, *flags, **options):
    return run(snakemake_command(folder, config, *flags), folder, **options)


def rules_run(output):
    """How many jobs of each rule Snakemake finished, without the targets."""
    finished = (line for line in output.splitlines() if line.startswith("Finished jobid"))
    rules = [line.partition("(Rule: ")[2].rstrip(")") for line in finished]
    return {rule: rules.count(rule) for rule in rules if rule not in ("all", "default", "splits")}


def digests(results):
    found = {}
    for path in results.rglob("[!.]*.h5"):
        with h5py.File(path, locking=False) as file:
            found[path.relative_to(results).as_posix()] = file.attrs["digest"]
    assert found
    return found


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value
