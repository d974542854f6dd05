"""The list of checks. Imports no torch."""

from typing import Any

from benchmarks.gpu.cases import GPU_CASES
from benchmarks.gpu.outcomes import Check, Group, Status
from fedpipe.training.algorithms import ALGORITHMS
from fedpipe.training.models import MODELS

_OWN = "benchmarks.gpu.user_code"
_DATA = {"linear": "features", "bow": "pairs", "birnn": "pairs", "bilstm": "ids"}
_DATA |= {"lstm-lm": "stream"}
# The flags that make each algorithm take its own branches.
_FLAGS: dict[str, dict[str, Any]] = {
    "fedavg": {"momentum": 0.5, "weight_decay": 0.01},
    "fedprox": {"prox_mu": 5},
    "scaffold": {"init_corrections": True},
    "fednova": {"momentum": 0.5},
    "episode": {"clip": 0.005},
    "episodepp": {"clip": 0.005},
}


def _on(model: str, **flags: Any) -> dict[str, Any]:
    return {"data": _DATA.get(model, "images"), "model": model, **flags}


def _check(name: str, function: str, arguments: dict[str, Any] | None = None) -> Check:
    return Check(name, f"benchmarks.gpu.{function}", arguments or {})


def _models() -> list[Check]:
    chosen = {name: _on(name) for name in MODELS}
    chosen["resnet20, batch norm"] = _on("resnet20", model_args={"norm": "batch"})
    chosen["mlp, dropout"] = _on("mlp", model_args={"dropout": 0.3})
    return [_check(f"model {name}", "agreement:three_ways", on) for name, on in chosen.items()]


def _algorithms() -> list[Check]:
    return [
        _check(
            f"algorithm {name}, {engine}",
            "agreement:three_ways",
            {"data": "features", "model": model, "algorithm": name, "rounds": 3}
            | _FLAGS.get(name, {}),
        )
        for name in ALGORITHMS
        for engine, model in (("stacked", "mlp"), ("client by client", f"{_OWN}:normed"))
    ]


def _options() -> list[Check]:
    some = "mlp", "cnn", "bilstm", "lstm-lm"
    dropout = _on("mlp", model_args={"dropout": 0.3})
    return [
        _check("fallback, capture fails", "fallback:goes_on", {"model": f"{_OWN}:Unrecordable"}),
        _check("fallback, replay differs", "fallback:goes_on", {"model": f"{_OWN}:Counting"}),
        _check("precision fp32, though the caller allows TF32", "precision:fp32_is_exact"),
        _check("precision bf16, no float16 in RNNs", "precision:no_float16"),
        *(
            _check(
                f"precision {precision}, {name}", "precision:rough", _on(name, precision=precision)
            )
            for precision in ("tf32", "bf16")
            for name in some
        ),
        *(
            _check(f"resident and streamed, {name}", "agreement:streamed", _on(name))
            for name in ("lenet", "birnn", "lstm-lm")
        ),
        *(
            _check(f"deterministic twice, {name}", "agreement:twice", _on(name))
            for name in ("lenet", "resnet20", "bilstm", "lstm-lm")
        ),
        _check("deterministic twice, mlp, dropout", "agreement:twice", dropout),
    ]


def _processes() -> list[Check]:
    return [
        _check("kill and resume", "processes:kill_and_resume"),
        # torchrun and then each rank import torch, and NCCL takes long to start.
        _check("ranks, same bits as one process", "processes:ranks_agree")._replace(seconds=90),
        _check("ranks, an error on one ends all", "processes:error_ends_all")._replace(seconds=90),
    ]


def _speed() -> list[Check]:
    return [
        Check(
            f"speed {case.model}, {case.clients} clients",
            "benchmarks.gpu.speed:round_times",
            {"case": case},
            success=Status.MEASURED,
        )
        for case in GPU_CASES
    ]


def groups() -> list[Group]:
    """The quick groups come first, so that the time they leave goes to the slow ones."""
    return [
        Group(0.12, _algorithms()),
        Group(0.23, _models()),
        Group(0.18, _options()),
        Group(0.17, _processes()),
        Group(0.30, _speed()),
    ]
