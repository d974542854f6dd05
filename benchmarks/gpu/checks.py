"""The list of checks. Imports no torch."""

from typing import Any

from benchmarks.gpu.cases import GPU_CASES
from benchmarks.gpu.outcomes import Check, CheckGroup, Status
from fedpipe.training.methods.algorithms import ALGORITHMS
from fedpipe.training.models import MODELS

_USER_CODE = "benchmarks.gpu.user_code"
_DATA = {"linear": "features", "bow": "pairs", "birnn": "pairs", "bilstm": "ids"}
_DATA |= {"lstm": "windows", "lstm-lm": "stream", "unet": "masks"}
# The flags that make each algorithm take its own branches.
_FLAGS: dict[str, dict[str, Any]] = {
    "fedavg": {"momentum": 0.5, "weight_decay": 0.01},
    "fedprox": {"prox_mu": 5},
    "scaffold": {"init_corrections": True},
    "fednova": {"momentum": 0.5},
    "episode": {"clip": 0.005},
    "episodepp": {"clip": 0.005},
    "feddyn": {"algorithm_args": {"alpha": 1}},
    "dshb": {"lr": 1},
    "feddf": {"algorithm_args": {"steps": 3}},
    "fedex_lora": {"model": f"{_USER_CODE}:adapted", "lr": 0.1},
}
_CLOSED_FORM = "fed3r", "fedncm"  # they take no steps
_WITHOUT_STATISTICS = "heterofl", "feddf", "ifca", "hierfavg"
_ATTACKED = {"attackers": 1}
# Beside the algorithms' step hooks: the others, and each kind of work on the updates.
_PARTS: dict[str, dict[str, Any]] = {
    "adamw": {"local_opt": "adamw", "local_opt_args": {"eps": 1e-3}, "weight_decay": 0.1},
    "label_flip": {"attack": "label_flip", **_ATTACKED},
    "a user's step hooks": {"algorithm": f"{_USER_CODE}:EveryStepHook", "finetune_epochs": 1},
    "a user's round": {"algorithm": f"{_USER_CODE}:EveryCall"},
    "a user's task, cosine": {"task": f"{_USER_CODE}:Brier", "lr_schedule": "cosine", "lr": 0.5},
    "a user's attack on data": {"attack": f"{_USER_CODE}:Stamp", **_ATTACKED},
    "noise, median": {"attack": "gaussian", "aggregator": "median", **_ATTACKED},
    "alie, geometric_median": {"attack": "alie", "aggregator": "geometric_median", **_ATTACKED},
    "topk, clipping": {
        "compress": "topk",
        "compress_args": {"ratio": 1},
        "dp_clip": 0.01,
        "dp_noise": 0,
    },
    "private noise": {"dp_clip": 0.01, "dp_noise": 0.1, "dp_seed": 0, "clients_per_round": 3},
    "size sampling": {"sampling": "size", "clients_per_round": 3},
    "fltrust": {"aggregator": "fltrust"},
    "rlr": {"aggregator": "rlr", "aggregator_args": {"threshold": 2}},
    "power_of_choice": {"sampling": "power_of_choice", "clients_per_round": 2},
    "client_dropout": {"client_dropout": 0.2},
    "features, fine-tuning": {"algorithm": "moon", "finetune_epochs": 1},
    "buffer": {"buffer": 2, "speed_sigma": 1},
    "client_models": {
        "algorithm": "fedproto",
        "model": [f"{_USER_CODE}:seeded", f"{_USER_CODE}:layer_normed"],
    },
}


def _flags_for(model: str, **flags: Any) -> dict[str, Any]:
    return {"data": _DATA.get(model, "images"), "model": model, **flags}


def _check(name: str, function: str, arguments: dict[str, Any] | None = None) -> Check:
    return Check(name, f"benchmarks.gpu.{function}", arguments or {})


def _models() -> list[Check]:
    chosen = {name: _flags_for(name) for name in MODELS}
    chosen["resnet20, batch norm"] = _flags_for("resnet20", model_args={"norm": "batch"})
    chosen["mlp, survival"] = _flags_for("mlp", data="survival")
    chosen["linear, one logit, by client"] = _flags_for(
        "linear", data="binary", loss="bce", normalize_by="client"
    )
    chosen["mlp, dropout"] = _flags_for("mlp", model_args={"dropout": 0.3})
    return [
        _check(f"model {name}", "agreement:captured_eager_and_cpu", flags)
        for name, flags in chosen.items()
    ]


def _algorithms() -> list[Check]:
    chosen = {f"algorithm {n}": {"algorithm": n, **_FLAGS.get(n, {})} for n in ALGORITHMS}
    chosen |= {f"part {name}": flags for name, flags in _PARTS.items()}
    models = {"stacked": "layer_normed", "client by client": "normed"}
    return [
        _check(
            f"{name}, {engine}",
            "agreement:captured_eager_and_cpu",
            {"data": "features", "model": f"{_USER_CODE}:{model}", "rounds": 3, **flags},
        )
        for name, flags in chosen.items()
        if flags.get("algorithm") not in (*_CLOSED_FORM, "central")  # no graph holds their work
        for engine, model in models.items()
        if engine == "stacked" or _takes_batch_norm(flags)
    ]


def _takes_batch_norm(flags: dict[str, Any]) -> bool:
    """Privacy and some algorithms refuse running statistics, and a check may name its own model."""
    is_refused = "dp_clip" in flags or flags.get("algorithm") in _WITHOUT_STATISTICS
    return not is_refused and "model" not in flags


def _own_loops() -> list[Check]:
    loop, keeping = ({"algorithm": f"{_USER_CODE}:{name}"} for name in ("OwnLoop", "KeepingLoop"))
    flags = {
        "momentum": 0.5,
        "weight_decay": 0.01,
        "clip": 0.01,
        "attack": "label_flip",
        **_ATTACKED,
    }
    normed = {"data": "features", "model": f"{_USER_CODE}:normed"}
    chosen = {
        "algorithm central, own loop": normed | {"algorithm": "central", "momentum": 0.5},
        "own loop, lenet": _flags_for("lenet", **loop, **flags),
        "own loop, birnn": _flags_for("birnn", **loop),
        "own loop, bf16": _flags_for("mlp", precision="bf16", **loop),
        "own loop, state and further tensors": normed | keeping,
    }
    return [_check(name, "agreement:eager_as_on_cpu", flags) for name, flags in chosen.items()]


def _on_images() -> list[Check]:
    # It starts after the first graphs are recorded, and so shows whether they follow its rounds.
    backdoor = {"attack": "backdoor", "attack_args": {"first_round": 3}, "rounds": 3, **_ATTACKED}
    private = {"dp_level": "record", "dp_clip": 1, "dp_noise": 0.01, "dp_seed": 0}
    return [
        _check("part backdoor", "agreement:captured_eager_and_cpu", _flags_for("mlp", **backdoor)),
        *(
            _check(
                f"record-level privacy, {engine} engine",
                "agreement:eager_as_on_cpu",
                _flags_for("lenet", engine=engine, **private),
            )
            for engine in ("auto", "stacked")
        ),
    ]


def _closed_form() -> list[Check]:
    return [
        _check(f"algorithm {name}, stacked", "agreement:head_as_on_cpu", {"algorithm": name})
        for name in _CLOSED_FORM
    ]


def _pretrained() -> list[Check]:
    # Importing transformers alone takes ten seconds or more.
    return [
        Check(f"speed {name}", f"benchmarks.gpu.pretrained:{function}", {}, 90, Status.MEASURED)
        for name, function in (("encoder", "encoding"), ("LoRA", "lora_round"))
    ]


def _options() -> list[Check]:
    models = "mlp", "cnn", "bilstm", "lstm-lm"
    dropout = _flags_for("mlp", model_args={"dropout": 0.3})
    return [
        _check(
            "fallback, capture fails",
            "fallback:falls_back_to_eager",
            {"model": f"{_USER_CODE}:Unrecordable"},
        ),
        _check(
            "fallback, replay differs",
            "fallback:falls_back_to_eager",
            {"model": f"{_USER_CODE}:Counting"},
        ),
        _check("precision fp32, though the caller allows TF32", "precision:fp32_is_exact"),
        _check("precision bf16, no float16 in RNNs", "precision:no_float16"),
        *(
            _check(
                f"precision {precision}, {name}",
                "precision:close_to_fp32",
                _flags_for(name, precision=precision),
            )
            for precision in ("tf32", "bf16")
            for name in models
        ),
        *(
            _check(
                f"resident and streamed, {name}",
                "agreement:streamed_and_resident",
                _flags_for(name),
            )
            for name in ("lenet", "birnn", "lstm-lm")
        ),
        *(
            _check(
                f"deterministic twice, {name}", "agreement:deterministic_twice", _flags_for(name)
            )
            for name in ("lenet", "resnet20", "unet", "bilstm", "lstm-lm")
        ),
        _check("deterministic twice, mlp, dropout", "agreement:deterministic_twice", dropout),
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


def groups() -> list[CheckGroup]:
    """Return all checks. Quick groups come first, so their unused time goes to the slow ones."""
    return [
        CheckGroup(0.17, _algorithms() + _closed_form() + _own_loops() + _on_images()),
        CheckGroup(0.18, _models()),
        CheckGroup(0.14, _options()),
        CheckGroup(0.14, _processes()),
        CheckGroup(0.15, _pretrained()),
        CheckGroup(0.22, _speed()),
    ]
