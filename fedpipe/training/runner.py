"""`run`: what train.py does, as a function."""

import platform
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import h5py
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

import fedpipe
from fedpipe.data.federation import Federation, load
from fedpipe.data.lm_windows import DEFAULT_BPTT, WindowedFederation
from fedpipe.errors import FedpipeError
from fedpipe.store.digest import json_digest
from fedpipe.store.run import MODEL, RunFolder
from fedpipe.training import factories
from fedpipe.training.distributed.group import Ranks
from fedpipe.training.loop import Loop
from fedpipe.training.runtime import device as hardware
from fedpipe.training.runtime.provenance import Provenance
from fedpipe.training.runtime.run_writer import Output
from fedpipe.training.runtime.signals import Watchdog
from fedpipe.training.server.round import Trainer
from fedpipe.training.server.sampling import check_sampling, fixed_cohorts
from fedpipe.training.settings import SEED, Settings, identity, resolve_settings


@dataclass(frozen=True)
class Result:
    model: nn.Module  # trained, on the CPU, in evaluation mode
    metrics: list[dict[str, Any]]  # the lines of metrics.jsonl
    out: Path | None


def run(
    split: str | Path | Federation,
    out: str | Path | Literal[True] | None = None,
    *,
    cohorts: Iterable[ArrayLike] | None = None,
    progress: bool = True,
    **flags: Any,
) -> Result:
    """Train on a split. `flags` are train.py's, with _ for -. Under torchrun, call it on all ranks.

    `model` may also be a module or a function, `loss` a function, and `algorithm` an `Algorithm`.
    `cohorts` lists each round's clients. Without `out` nothing is written; True names a folder
    under runs/ after the split and the settings.
    """
    fed = split if isinstance(split, Federation) else load(split)
    fixed = None if cohorts is None else fixed_cohorts(cohorts, fed.num_clients)
    given = {key: flags.get(key) for key in ("model", "loss", "algorithm")}
    objects = {key: one for key, one in given.items() if not isinstance(one, str | None)}
    settled = _settle(fed, flags | {key: factories.name_of(v) for key, v in objects.items()}, fixed)
    settings, parts = Settings(**settled), settled | objects
    check_sampling(settings, fed.num_clients)
    device = hardware.pick_device(settings.device)
    ranks, pulse, cores = Ranks(device), Watchdog(), torch.get_num_threads()
    record = _record(fed, settled, fixed)
    path = _default_out(fed, record) if out is True else Path(out).expanduser() if out else None
    output = Output(path, record) if path else None

    with ExitStack() as held:
        held.enter_context(pulse.watched(settings.timeout))
        held.enter_context(hardware.switches(settings, device))
        complete = output is not None and ranks.first(output.is_complete)
        if not complete:
            ranks.each(lambda: _verify(fed) if ranks.first_on_host else None)
        if settings.bptt:
            fed = WindowedFederation(fed, settings.bptt)
        objective = factories.build_objective(fed, parts["loss"], device)
        model = factories.first_model(fed, parts["model"], objective, settings, device)
        talks = progress and ranks.rank == 0
        # Asked again under the lock, because another run may have ended meanwhile.
        if output and (complete or ranks.first(lambda: _claim(output, held))):
            return _reopen(output.path, model, ranks, talks)

        # A module that each rank made for itself has other weights on each.
        ranks.copy_from_first([*model.parameters(), *model.buffers()])
        algorithm = factories.build_algorithm(parts["algorithm"])
        trainer = Trainer(fed, settings, model, objective, algorithm, fixed, ranks, pulse, cores)
        held.enter_context(closing(trainer.workers))
        provenance = Provenance(trainer, algorithm, ranks)
        loop = Loop(trainer, settings, output, provenance, ranks, pulse, talks)
        choice = trainer.choice
        loop.say(f"engine: {choice.name}, because {choice.why}")
        if output:
            loop.say(f"writing to {output.path}")
            output.record["hardware"] = hardware.describe(device, ranks.size, cores)
        loop.resume()
        loop.run()
        return Result(trainer.model(), loop.metrics, path)


def _settle(
    fed: Federation, flags: Mapping[str, Any], cohorts: list[np.ndarray] | None
) -> dict[str, Any]:
    """The settings, with the defaults that depend on the split."""
    given = {key: value for key, value in flags.items() if value is not None}
    seed = SEED.parse("seed", given.pop("seed", fed.split.params.get("seed", 0)))
    given.setdefault("model", factories.default_model(fed.spec))
    if fed.data.task == "language_model":
        given.setdefault("bptt", DEFAULT_BPTT)
    elif "bptt" in given:
        raise FedpipeError("`bptt` cuts a language model's stream, and this data has none.")
    settled = resolve_settings({"rounds": len(cohorts)} | given if cohorts else given)
    if cohorts and (settled["clients_per_round"] or settled["sampling"] != "uniform"):
        raise FedpipeError("`cohorts` takes the place of `sampling` and `clients_per_round`.")
    if cohorts and settled["rounds"] > len(cohorts):
        raise FedpipeError(f"`cohorts` lists {len(cohorts)} rounds, and `rounds` asks for more.")
    return {"seed": seed, **settled}


def _record(
    fed: Federation, settled: Mapping[str, Any], cohorts: list[np.ndarray] | None
) -> dict[str, Any]:
    fixed = {"cohorts": json_digest([one.tolist() for one in cohorts])} if cohorts else {}
    libraries = {one.__name__: str(one.__version__) for one in (fedpipe, torch, np, h5py)}
    return {
        "settings": {**settled, **fixed},
        "split_digest": fed.split.digest,
        "data_digest": fed.data.digest,
        "model_digest": None,
        "versions": {"python": platform.python_version(), **libraries},
    }


def _default_out(fed: Federation, record: Mapping[str, Any]) -> Path:
    fixed = identity(record["settings"])
    words = fed.split.params.get("dataset", "data"), fixed["model"], fixed["algorithm"]
    name = re.sub(r"[^\w-]+", "_", "-".join(words))[:100]
    return Path("runs", f"{name}-{json_digest([fed.split.digest, fixed])[:8]}")


def _verify(fed: Federation) -> None:
    fed.split.verify()
    fed.data.verify()


def _claim(output: Output, held: ExitStack) -> bool:
    held.enter_context(output.locked())
    return output.is_complete()


def _reopen(path: Path, model: nn.Module, ranks: Ranks, talks: bool) -> Result:
    def read() -> tuple[Any, list[dict[str, Any]]]:
        with factories.blamed_on_user(f"reading {path / MODEL}"):
            return torch.load(path / MODEL, weights_only=True), RunFolder(path).metrics()

    state, metrics = ranks.first(read)
    with factories.blamed_on_user(f"loading {path / MODEL}"):
        model.load_state_dict(state)
    if talks:
        print(f"{path} is complete. A larger --rounds would extend it.", file=sys.stderr)
    return Result(model.cpu(), metrics, path)
