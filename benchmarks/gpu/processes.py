"""Checks that take more than one process."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.gpu import inputs, rank, user_code
from benchmarks.gpu.outcomes import CheckContext, CheckFailed, NotExercised, require
from benchmarks.gpu.runs import track_graphs
from fedpipe.store.run import RunFolder
from fedpipe.training import run
from fedpipe.training.settings.flags import command_line

_ROOT = Path(__file__).parents[2]
_RANKS_ON_CPU = 2


def kill_and_resume(context: CheckContext) -> str:
    fed, folder = inputs.federation(context.folder, "images"), Path(mkdtemp(dir=context.folder))
    flags = {
        "model": "lenet",
        "algorithm": f"{user_code.__name__}:KilledInRound",
        "rounds": 6,
        "batch_size": 8,
        "checkpoint_every": 2,
        "deterministic": True,
        "device": context.device,
    }
    whole, broken = folder / "whole", folder / "broken"
    arguments = [f"--split={fed.split.path}", f"--out={broken}", *command_line(flags)]
    killed = _python("-m", "fedpipe.train", *arguments, **{user_code.KILL_IN_ROUND: "4"})
    _require_ending(killed, killed.returncode == -signal.SIGKILL, "it ended before it was killed")
    before = RunFolder(broken).metrics()
    resumed = run(fed, broken, progress=False, **flags)
    # A round that was trained again would have taken another time.
    require(resumed.metrics[:2] == before[:2], "it started again from round 1")
    run(fed, whole, progress=False, **flags)
    _require_same(broken, whole, "the resumed run differs from the unbroken one")
    found = "killed in round 4 and resumed after round 2: the bits of an unbroken run"
    return found if context.gpus else f"{found}; no graphs"


def ranks_agree(context: CheckContext) -> str:
    fed, folder = inputs.federation(context.folder, "images"), Path(mkdtemp(dir=context.folder))
    launch = _torchrun(context, folder / "ranks")
    _require_ending(launch, launch.returncode == 0, "torchrun failed")
    with track_graphs(context):
        run(fed, folder / "alone", algorithm="scaffold", device=context.device, **rank.FLAGS)
    _require_same(folder / "ranks", folder / "alone", "the ranks' result differs from one's")
    if context.gpus == 1:
        return "NCCL's collectives work between replays on 1 GPU. Nothing crossed between GPUs"
    if context.gpus:
        return f"NCCL on {context.gpus} GPUs"
    return f"gloo on {_RANKS_ON_CPU} processes; no NCCL"


def error_ends_all(context: CheckContext) -> str:
    """Check that an error on one rank ends all. A rank that hangs exceeds the time limit."""
    if context.gpus == 1:
        raise NotExercised("it needs two GPUs")
    inputs.federation(context.folder, "images")
    launch = _torchrun(context, Path(mkdtemp(dir=context.folder)), "fail")
    planned = launch.returncode != 0 and f"ValueError: {rank.PLANNED_ERROR}" in launch.stdout
    _require_ending(launch, planned, "it did not end with the planned error")
    return "torchrun ended with that error" + ("" if context.gpus else "; gloo, no NCCL")


def _require_same(one: Path, other: Path, message: str) -> None:
    def result(out: Path) -> object:
        lines = [line | {"seconds": 0} for line in RunFolder(out).metrics()]
        return RunFolder(out).record()["model_digest"], lines

    require(result(one) == result(other), message)


def _torchrun(context: CheckContext, out: Path, *more: str) -> subprocess.CompletedProcess[str]:
    ranks = f"--nproc-per-node={context.gpus or _RANKS_ON_CPU}"
    launcher = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", ranks
    program = "-m", rank.__name__, str(context.gpus), str(context.folder), str(out), *more
    return _python(*launcher, *program, OMP_NUM_THREADS="1")


def _python(*arguments: str, **environment: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=_ROOT,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )


def _require_ending(ended: subprocess.CompletedProcess[str], expected: bool, message: str) -> None:
    """Fail unless `expected`: print the process's output, and report its first error line."""
    if expected:
        return
    print(ended.stdout, file=sys.stderr)
    signs = "error: ", "Error: ", "Failed: "
    lines = (line for line in ended.stdout.splitlines() if any(sign in line for sign in signs))
    raise CheckFailed(f"{message}, with exit status {ended.returncode}. {next(lines, '')}")
