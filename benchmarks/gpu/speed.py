"""A round's time, beside the plain loop on tensors held on the device, and beside the floor.

The floor is one model's gradients on the same samples in a CUDA graph, without updates.
"""

import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.gpu.cases import GpuCase
from benchmarks.gpu.outcomes import CheckContext, require
from benchmarks.gpu.runs import recorder_class, track_graphs
from benchmarks.measure import duration
from benchmarks.rounds import gpu_contenders
from fedpipe.training.executor.device import gpu_backend_flags
from fedpipe.training.executor.engines.cuda_graphs.replay import StepGraphs

# Rounds to warm up, and rounds to time. fedpipe ("ours") meets new text lengths for some rounds,
# and a round of the plain loop takes seconds.
_ROUNDS = {"ours": (8, 9), "loop": (1, 3), "floor": (3, 9)}
_REHEARSED_ROUNDS = {"ours": (2, 1), "loop": (0, 1), "floor": (2, 1)}


def round_times(context: CheckContext, case: GpuCase) -> str:
    if not context.gpus:
        case = case._replace(clients=2, steps=1, batch=2)
    seconds = {}
    with (
        TemporaryDirectory(dir=context.folder) as folder,
        gpu_backend_flags("fp32", deterministic=False),  # the same arithmetic for all
        track_graphs(context) as stats,
    ):
        floor = StepGraphs(recorder_class(context)())
        for name, train in gpu_contenders(Path(folder), case, context.device, floor).items():
            warm_up, timed = (_ROUNDS if context.gpus else _REHEARSED_ROUNDS)[name]
            seconds[name] = statistics.median(train(warm_up + timed)[warm_up:])
    found = _format_times(case, seconds)
    require(not stats.warnings, f"{found}. {' '.join(stats.warnings)}")
    if context.gpus:  # a rehearsal is too short for a shape of text to come again
        require(stats.replays > 0, f"{found}. No step was replayed.")
        return found
    return f"{', '.join(seconds)} ran at a small size; a CPU's times would say nothing"


def _format_times(case: GpuCase, seconds: dict[str, float]) -> str:
    ours, loop = seconds["ours"], seconds["loop"]
    found = f"{duration(ours)}; plain loop {duration(loop)}: {loop / ours:.3g}×"
    found += f" (target {case.target})"
    if floor := seconds.get("floor"):
        found += f"; floor {duration(floor)}: {ours / floor:.3g}× its time"
        found += f" (target {case.floor_target})"
    return found
