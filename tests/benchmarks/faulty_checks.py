"""Checks for `benchmarks.gpu` that end in every way. A worker imports this without torch."""

import os
import signal
import subprocess
import sys
from unittest.mock import patch

from benchmarks.gpu.outcomes import NotExercised, require

poisoned = []


def machine(setting):
    return 1, {"GPUs": "a stand-in"}


def poisons(setting):
    poisoned.append(True)
    raise RuntimeError("an illegal access |\nwas encountered")


def sound(setting):
    require(not poisoned, "an earlier check has spoilt this process")
    return "all is well"


def crashes(setting):
    os.kill(os.getpid(), signal.SIGKILL)


def finds_a_fault(setting):
    require(False, "they differ")


def lacks_hardware(setting):
    raise NotExercised("it needs two GPUs")


def hangs(setting):
    sleeper = [sys.executable, "-c", "import time; time.sleep(60)"]
    with subprocess.Popen(sleeper, start_new_session=True) as child:
        (setting.folder / "child").write_text(str(child.pid))


def never_captures(setting):
    from benchmarks.gpu.agreement import three_ways

    with patch(
        "fedpipe.training.engines.probe.ModelProbe.obstacle_to_capture", return_value="it can't"
    ):
        three_ways(setting, data="features", model="linear")


def replays_go_wrong(setting):
    """Each graph passes its first launch, which is the one that training checks."""
    from benchmarks.gpu.agreement import three_ways
    from tests.training.engines.cuda_graphs.tape import TapeRecorder

    def record(self, work, tape=TapeRecorder.record):
        launches = [tape(self, work)]
        return lambda: launches and launches.pop()()

    with patch.object(TapeRecorder, "record", record):
        three_ways(setting, data="features", model="linear")
