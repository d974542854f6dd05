"""The check that a failed graph capture costs only speed, and changes no result."""

from benchmarks.gpu.outcomes import CheckContext, require
from benchmarks.gpu.runs import Workload


def falls_back_to_eager(context: CheckContext, model: str) -> str:
    workload = Workload(context, "features", model)
    fallback = workload.on_device(capture=True)
    warnings = fallback.stats.warnings
    require(len(warnings) == 1, f"it should warn once, and said {warnings}")
    require(fallback.stats.replays == 0, "a faulty graph took steps")
    found = fallback.require_near(workload.on_device(capture=False), workload.tolerance, "vs eager")
    # A sweep runs many in one process, so the next run must be able to capture and to draw.
    Workload(context, "features", "mlp", {"dropout": 0.3}).captured()
    return f'"{warnings[0]}"; {found}; the next run captures'
