"""`run`, the function behind train.py: it sets up a run and starts the loop over rounds."""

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
from fedpipe.training.loop import TrainingLoop
from fedpipe.training.runtime.device import choose_device, describe_hardware, torch_configured
from fedpipe.training.runtime.provenance import Provenance
from fedpipe.training.runtime.run_writer import RunWriter
from fedpipe.training.runtime.signals import Watchdog
from fedpipe.training.server.round import Server
from fedpipe.training.server.sampling import check_sampling, fixed_cohorts
from fedpipe.training.settings import SEED, Settings, identifying_settings, resolve_settings


@dataclass(frozen=True)
class Result:
    """What `run` returns."""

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
    """Train on a split. Under torchrun, call this on every rank.

    `flags` are train.py's flags, with _ for -. `model` may also be a module or a function, `loss` a
    function, and `algorithm` an `Algorithm`. `cohorts` lists each round's clients, in place of
    sampling. Without `out` nothing is written, and `out=True` names a folder under runs/ after the
    split and the settings.
    """
    fed = split if isinstance(split, Federation) else load(split)
    fixed = None if cohorts is None else fixed_cohorts(cohorts, fed.num_clients)
    chosen = {key: flags.get(key) for key in ("model", "loss", "algorithm")}
    objects = {key: value for key, value in chosen.items() if not isinstance(value, str | None)}
    names = {key: factories.name_of(value) for key, value in objects.items()}
    resolved = _resolve_for_split(fed, flags | names, fixed)
    settings, components = Settings(**resolved), resolved | objects
    check_sampling(settings, fed.num_clients)
    device = choose_device(settings.device)
    ranks, watchdog, cores = Ranks(device), Watchdog(), torch.get_num_threads()
    record = _initial_record(fed, resolved, fixed)
    path = _default_out(fed, record) if out is True else Path(out).expanduser() if out else None
    writer = RunWriter(path, record) if path else None

    with ExitStack() as cleanup:
        cleanup.enter_context(watchdog.watching(settings.timeout))
        cleanup.enter_context(torch_configured(settings, device))
        complete = writer is not None and ranks.run_on_rank_0(writer.is_complete)
        if not complete:
            ranks.run_on_all(lambda: _verify_digests(fed) if ranks.first_on_host else None)
        if settings.bptt:
            fed = WindowedFederation(fed, settings.bptt)
        objective = factories.build_objective(fed, components["loss"], device)
        model = factories.initial_model(fed, components["model"], objective, settings, device)
        verbose = progress and ranks.rank == 0
        # Checked again under the lock, because another process may have finished the run since.
        if writer and (
            complete or ranks.run_on_rank_0(lambda: _lock_and_check_complete(writer, cleanup))
        ):
            return _load_complete_run(writer.path, model, ranks, verbose)

        # If the user built a module on each rank, its initial weights differ between the ranks.
        ranks.broadcast([*model.parameters(), *model.buffers()])
        algorithm = factories.build_algorithm(components["algorithm"])
        server = Server(fed, settings, model, objective, algorithm, fixed, ranks, watchdog, cores)
        cleanup.enter_context(closing(server.threads))
        provenance = Provenance(server.describe_engine, algorithm, ranks)
        loop = TrainingLoop(server, settings, writer, provenance, ranks, watchdog, verbose)
        choice = server.engine_choice
        loop.log(f"engine: {choice.name}, because {choice.why}")
        if writer:
            loop.log(f"writing to {writer.path}")
            writer.record["hardware"] = describe_hardware(device, ranks.world_size, cores)
        loop.resume()
        loop.run()
        return Result(server.model(), loop.metrics, path)


def _resolve_for_split(
    fed: Federation, flags: Mapping[str, Any], cohorts: list[np.ndarray] | None
) -> dict[str, Any]:
    """Return the complete settings, including the defaults that depend on the split."""
    values = {key: value for key, value in flags.items() if value is not None}
    seed = SEED.parse("seed", values.pop("seed", fed.split.params.get("seed", 0)))
    values.setdefault("model", factories.default_model(fed.spec))
    if fed.data.task == "language_model":
        values.setdefault("bptt", DEFAULT_BPTT)
    elif "bptt" in values:
        raise FedpipeError(
            "`bptt` is only for language-model data, and this dataset is for another task."
        )
    resolved = resolve_settings({"rounds": len(cohorts)} | values if cohorts else values)
    if cohorts and (resolved["clients_per_round"] or resolved["sampling"] != "uniform"):
        raise FedpipeError("`cohorts` takes the place of `sampling` and `clients_per_round`.")
    if cohorts and resolved["rounds"] > len(cohorts):
        raise FedpipeError(f"`cohorts` lists {len(cohorts)} rounds, and `rounds` asks for more.")
    return {"seed": seed, **resolved}


def _initial_record(
    fed: Federation, resolved: Mapping[str, Any], cohorts: list[np.ndarray] | None
) -> dict[str, Any]:
    """Return the entries of run.json that are known before training."""
    digest = {"cohorts": json_digest([cohort.tolist() for cohort in cohorts])} if cohorts else {}
    libraries = {lib.__name__: str(lib.__version__) for lib in (fedpipe, torch, np, h5py)}
    return {
        "settings": {**resolved, **digest},
        "split_digest": fed.split.digest,
        "data_digest": fed.data.digest,
        "model_digest": None,
        "versions": {"python": platform.python_version(), **libraries},
    }


def _default_out(fed: Federation, record: Mapping[str, Any]) -> Path:
    identity = identifying_settings(record["settings"])
    words = fed.split.params.get("dataset", "data"), identity["model"], identity["algorithm"]
    name = re.sub(r"[^\w-]+", "_", "-".join(words))[:100]
    return Path("runs", f"{name}-{json_digest([fed.split.digest, identity])[:8]}")


def _verify_digests(fed: Federation) -> None:
    fed.split.verify()
    fed.data.verify()


def _lock_and_check_complete(writer: RunWriter, cleanup: ExitStack) -> bool:
    cleanup.enter_context(writer.locked())
    return writer.is_complete()


def _load_complete_run(path: Path, model: nn.Module, ranks: Ranks, verbose: bool) -> Result:
    def read() -> tuple[Any, list[dict[str, Any]]]:
        with factories.explain_failure(f"reading {path / MODEL}"):
            return torch.load(path / MODEL, weights_only=True), RunFolder(path).metrics()

    state, metrics = ranks.run_on_rank_0(read)
    with factories.explain_failure(f"loading {path / MODEL}"):
        model.load_state_dict(state)
    if verbose:
        print(f"{path} is complete. A larger --rounds would extend it.", file=sys.stderr)
    return Result(model.cpu(), metrics, path)
