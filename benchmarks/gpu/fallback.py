"""A capture that goes wrong must cost only speed."""

from benchmarks.gpu.outcomes import Setting, require
from benchmarks.gpu.runs import Subject


def goes_on(setting: Setting, model: str) -> str:
    subject = Subject(setting, "features", model)
    fallen = subject.on_device(capture=True)
    warnings = fallen.watch.warnings
    require(len(warnings) == 1, f"it should warn once, and said {warnings}")
    require(fallen.watch.replays == 0, "a faulty graph took steps")
    found = fallen.require_near(subject.on_device(capture=False), subject.rounding, "vs eager")
    # A sweep runs many in one process, so the next run must be able to capture and to draw.
    Subject(setting, "features", "mlp", {"dropout": 0.3}).captured()
    return f'"{warnings[0]}"; {found}; the next run captures'
