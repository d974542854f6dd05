"""Checks for `benchmarks.gpu` that end in every way. A worker imports this without torch."""

import os
import signal
import subprocess
import sys
from unittest.mock import patch

from benchmarks.gpu.outcomes import NotExercised, require

poisoned = []


def machine(context):
    return 1, {"GPUs": "a stand-in"}


def poisons(context):
    poisoned.append(True)
    raise RuntimeError("an illegal access |\nwas encountered")


def sound(context):
    require(not poisoned, "an earlier check has corrupted this process")
    return "all is well"


def crashes(context):
    os.kill(os.getpid(), signal.SIGKILL)


def finds_a_fault(context):
    require(False, "they differ")


def lacks_hardware(context):
    raise NotExercised("it needs two GPUs")


def hangs(context):
    sleeper = [sys.executable, "-c", "import time; time.sleep(60)"]
    with subprocess.Popen(sleeper, start_new_session=True) as child:
        (context.folder / "child").write_text(str(child.pid))


def never_captures(context):
    from benchmarks.gpu.agreement import captured_eager_and_cpu

    with patch(
        "fedpipe.training.executor.engines.probe.ModelProbe.obstacle_to_capture",
        return_value="it can't",
    ):
        captured_eager_and_cpu(context, data="features", model="linear")


def replays_go_wrong(context):
    """Each graph passes its first launch, which is the one that training checks."""
    from benchmarks.gpu.agreement import captured_eager_and_cpu
    from tests.training.executor.engines.cuda_graphs.tape import TapeRecorder

    def record(self, work, tape=TapeRecorder.record):
        launches = [tape(self, work)]
        return lambda: launches and launches.pop()()

    with patch.object(TapeRecorder, "record", record):
        captured_eager_and_cpu(context, data="features", model="linear")
