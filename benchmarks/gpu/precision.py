"""Checks that each `--precision` uses the arithmetic it names, and trains nearly like fp32."""

from typing import Any

import torch
from torch import nn

from benchmarks.gpu.outcomes import CheckContext, NotExercised, require
from benchmarks.gpu.runs import Workload
from fedpipe.training.executor.device import gpu_backend_flags

# float32 keeps 24 bits and TF32 keeps 11, so their errors are about 1e-7 and 3e-4.
_BETWEEN_FP32_AND_TF32 = 6e-5
# These are fractions of how far training moves the weights. Two fp32 runs differ by under _NOISE.
_NOISE = 1e-5
_LIMITS = {"tf32": 0.1, "bf16": 0.3}


def fp32_is_exact(context: CheckContext) -> str:
    _require_tensor_cores(context, "TF32")
    torch.manual_seed(0)
    layers = {
        "matmul": (nn.Linear(512, 512), torch.randn(256, 512)),
        "convolution": (nn.Conv2d(64, 64, 3), torch.randn(32, 64, 16, 16)),
        "LSTM": (nn.LSTM(256, 256), torch.randn(8, 64, 256)),
    }
    with (
        torch.backends.flags(fp32_precision="tf32"),
        gpu_backend_flags("fp32", deterministic=False),
    ):
        errors = {name: _error(*layer) for name, layer in layers.items()}
    found = ", ".join(f"{name} {error:.0e}" for name, error in errors.items())
    require(max(errors.values()) < _BETWEEN_FP32_AND_TF32, f"too imprecise for fp32: {found}")
    with gpu_backend_flags("tf32", deterministic=False):
        error = _error(*layers["matmul"])
    require(error > _BETWEEN_FP32_AND_TF32, f"tf32 had no effect on a matmul ({error:.0e})")
    return f"errors against float64: {found}; matmul under tf32 {error:.0e}"


def no_float16(context: CheckContext) -> str:
    _require_tensor_cores(context, "cuDNN in bf16")
    workload, types = Workload(context, "stream", "lstm-lm", precision="bf16"), set()
    workload.model.get_submodule("lstm").register_forward_hook(
        lambda _, __, result: types.add(result[0].dtype)
    )
    workload.on_device(capture=False)
    require(types == {torch.float32}, f"the LSTM gave {types}")
    return "the LSTM gave float32"


def close_to_fp32(context: CheckContext, precision: str, **flags: Any) -> str:
    if precision == "tf32" or context.gpus:
        _require_tensor_cores(context, precision)
    workload, limit = Workload(context, **flags), _LIMITS[precision]
    captured = workload.captured(precision=precision)
    eager = workload.on_device(capture=False, precision=precision)
    exact = workload.on_device(capture=False)
    require(eager.distance(exact) > _NOISE, f"{precision} had no effect: the result is fp32's")
    found = (
        captured.require_near(eager, limit, "captured vs eager"),
        eager.require_near(exact, limit, f"{precision} vs fp32"),
    )
    return "; ".join(found)


def _require_tensor_cores(context: CheckContext, what: str) -> None:
    if not context.gpus or torch.cuda.get_device_capability() < (8, 0):
        raise NotExercised(f"{what} needs a GPU of compute capability 8.0 or later")


@torch.no_grad()
def _error(layer: nn.Module, x: torch.Tensor) -> float:
    """Return the relative error of `layer` on the GPU in float32, against the CPU in float64."""
    results = []
    for device, dtype in (("cuda", torch.float32), ("cpu", torch.float64)):
        result = layer.to(device, dtype)(x.to(device, dtype))
        results.append((result[0] if isinstance(result, tuple) else result).cpu().double())
    found, truth = results
    return ((found - truth).norm() / truth.norm()).item()
