"""`check`: a method must give the same bits on one rank, on two, and across interruptions.

The runs are forked from a fresh Python process, as torch cannot train in a fork of a process that
has used a GPU. cloudpickle takes a class there even if it was defined in a script or a notebook.
"""

import gc
import multiprocessing
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import torch
import torch.distributed as dist

from fedpipe.data.federation import Federation
from fedpipe.errors import FedpipeError, Stopped
from fedpipe.store.run import RunFolder
from fedpipe.training.api.clients import Stack
from fedpipe.training.api.part import Part
from fedpipe.training.api.round import Round
from fedpipe.training.executor.signals import Watchdog
from fedpipe.training.runtime.checkpoint import tensor_digest
from fedpipe.training.runtime.outcome import read_own_tensors
from fedpipe.training.runtime.runner import run
from fedpipe.training.settings.resolve import resolve_settings

Case = tuple[str | Path, Mapping[str, Any]]  # a split, and the keywords of `run`

_ROUNDS = 4
_FIXED = {"deterministic": True, "device": "cpu", "checkpoint_every": 1, "progress": False}
# Each attempt's ranks, and the signal that ends it in the round of that number.
_INTERRUPTED = (1, signal.SIGTERM, 2), (2, signal.SIGKILL, 3), (1, 0, 0)


def check(split: str | Path | Federation, **flags: Any) -> None:
    """Raise a FedpipeError unless training with these keywords of `run` is exactly repeatable.

    It trains for 4 `rounds` on the CPU, three times: on one rank; on two; and stopped in round 2,
    resumed on two ranks, killed in round 3 and resumed on one. All three must end with the same
    models and metrics, bit for bit.
    """
    path = split.split.path if isinstance(split, Federation) else split
    if fault := check_all([(path, flags)])[0]:
        raise FedpipeError(fault)


def check_all(cases: Sequence[Case]) -> list[str | None]:
    """Return what `check` finds wrong with each case, or None. Torch is imported only once."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "cases").write_bytes(cloudpickle.dumps(list(map(cloudpickle.dumps, cases))))
        search = {"PYTHONPATH": os.pathsep.join(sys.path)}
        # Imported before the forks, each of which would otherwise spend seconds on it.
        preload = "import opacus; " * any(flags.get("dp_clip") for _, flags in cases)
        preload += "import numpy.ma, torch._dynamo; "  # `deterministic` needs torch's compiler
        command = [sys.executable, "-c", f"{preload}import {__name__} as c; c._serve()", name]
        if subprocess.run(command, env=os.environ | search).returncode:
            raise FedpipeError("the check's own process failed, as printed above.")
        return pickle.loads((folder / "faults").read_bytes())


class _Interruption(Part):
    """Sends a signal to its own process once a stack has trained in the round `when`."""

    # On the class, because an object's settings would make each attempt another run.
    signal_number, when, is_due = 0, 0, False

    def prepare(self, round: Round) -> None:
        _Interruption.is_due = bool(self.signal_number) and round.number >= self.when

    def on_finish(self, round: Round, stack: Stack) -> None:
        if self.is_due:
            os.kill(os.getpid(), self.signal_number)


def _serve() -> None:
    folder = Path(sys.argv[1])
    cases = pickle.loads((folder / "cases").read_bytes())
    resolve_settings({})  # which builds the validators once for all forks
    gc.freeze()  # or a collection in a fork would copy every page that holds an object
    faults = [_fault(case, folder / str(index)) for index, case in enumerate(cases)]
    (folder / "faults").write_bytes(pickle.dumps(faults))


def _fault(case: bytes, folder: Path) -> str | None:
    folder.mkdir()
    ways = {
        "on one rank": [(1, 0, 0)],
        "on two ranks": [(2, 0, 0)],
        "that was interrupted and resumed": _INTERRUPTED,
    }
    expected = None
    for index, (way, attempts) in enumerate(ways.items()):
        out = folder / str(index)
        for attempt in attempts:
            if error := _launch(case, out, *attempt):
                return f"the run {way} failed: {error}"
        results = _results(out)
        expected = expected or results
        for what, value in results.items():
            if value != expected.get(what):
                return (
                    f"the run {way} differs from the plain one in {what}. Keep all that outlasts "
                    "a round in `state` or `memory`, and draw noise with `round.normal`."
                )
    return None


def _results(out: Path) -> dict[str, Any]:
    folder, own = RunFolder(out), read_own_tensors(out)
    return {
        **{
            f"`{key}` of round {line['round']}": value
            for line in folder.metrics()
            for key, value in line.items()
            if key != "seconds"
        },
        "the final model": folder.record()["model_digest"],
        "the clients' scores": folder.client_scores(),
        "the clients' own models": {name: tensor_digest(own[name]) for name in own},
    }


def _launch(case: bytes, out: Path, ranks: int, signal_number: int, when: int) -> str | None:
    """Run one attempt, and return why it failed, or None."""
    _Interruption.signal_number, _Interruption.when = signal_number, when
    with tempfile.TemporaryDirectory() as name:
        arguments = case, out, ranks, Path(name)
        fork = multiprocessing.get_context("fork")
        processes = [fork.Process(target=_rank, args=(rank, *arguments)) for rank in range(ranks)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        errors = sorted(Path(name).glob("error-*"), key=lambda path: path.stat().st_mtime_ns)
        codes = [process.exitcode for process in processes]
        if signal_number and -signal_number in codes:
            return None
        if errors or any(codes):
            return errors[0].read_text() if errors else f"it ended with the status {codes}."
    return "no client trained after its first rounds. Raise `rounds`." if signal_number else None


def _rank(rank: int, case: bytes, out: Path, ranks: int, shared: Path) -> None:
    Watchdog.expendable = True
    torch.set_num_threads(2 // ranks)  # so that one rank also trains clients in parallel
    try:
        split, flags = pickle.loads(case)
        flags = {"rounds": len(flags.get("cohorts", ())) or _ROUNDS, **flags, **_FIXED}
        if flags.get("engine") != "sequential":  # in one large stack, one rank would train them all
            flags.setdefault("stack_size", 2)
        if flags["rounds"] < 3:
            raise FedpipeError("`rounds` must be at least 3, to leave room for two interruptions.")
        # In every way, as the parts are among what a private run's noise depends on.
        parts = flags.get("parts") or []
        flags["parts"] = [*(parts.split(",") if isinstance(parts, str) else parts), _Interruption()]
        if flags.get("dp_clip"):
            flags.setdefault("dp_seed", 0)
        if ranks > 1:
            loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
            os.environ["GLOO_SOCKET_IFNAME"] = loopback
            store = dist.FileStore(str(shared / "store"), ranks)
            dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
        run(split, out, **flags)
    except Stopped:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
    except Exception as error:
        text = str(error) if isinstance(error, FedpipeError) else f"\n{traceback.format_exc()}"
        (shared / f"error-{rank}").write_text(text)
        os._exit(1)  # without waiting for the other rank
