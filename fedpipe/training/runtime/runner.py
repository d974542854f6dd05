"""`run`, the function behind train.py: it sets up a run and starts the loop over rounds."""

import logging
import secrets
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from fedpipe.data.client_scaled import scaled_by_client
from fedpipe.data.federation import Federation, load
from fedpipe.errors import FedpipeError
from fedpipe.pretrained.names import is_pretrained
from fedpipe.store.digest import json_digest
from fedpipe.store.run import MODEL, RunFolder
from fedpipe.training.api.part import Part
from fedpipe.training.api.task import Task
from fedpipe.training.executor.client_scores import OwnTensors
from fedpipe.training.executor.device import choose_device, describe_hardware, torch_configured
from fedpipe.training.executor.distributed.group import Ranks
from fedpipe.training.executor.population import fixed_cohorts
from fedpipe.training.executor.server import Server
from fedpipe.training.executor.signals import Watchdog
from fedpipe.training.executor.user_errors import explain_failure
from fedpipe.training.methods.algorithms import ALGORITHMS
from fedpipe.training.methods.topology import TOPOLOGIES, edge_file
from fedpipe.training.models.freezing import let_change
from fedpipe.training.models.parameters import clone
from fedpipe.training.models.pretrained.factory import PretrainedFactory
from fedpipe.training.runtime import factories
from fedpipe.training.runtime.assembly import build_chain, construct, users_classes
from fedpipe.training.runtime.identity import frozen_digest
from fedpipe.training.runtime.loop import TrainingLoop
from fedpipe.training.runtime.out_folder import OutFolder, default_out
from fedpipe.training.runtime.outcome import (
    read_own_tensors,
    with_own_tensors,
)
from fedpipe.training.runtime.private_inputs import constant_pixels
from fedpipe.training.runtime.provenance import Provenance
from fedpipe.training.runtime.record import initial_record, results_folder, users_entries
from fedpipe.training.runtime.run_writer import RunWriter
from fedpipe.training.runtime.setup_checks import check_run
from fedpipe.training.settings.combinations import LORA
from fedpipe.training.settings.flags import OPTIONS, PAUSE, SEED, Settings, identifying_settings
from fedpipe.training.settings.requirements import seen_clients
from fedpipe.training.settings.resolve import resolve_settings, with_defaults
from fedpipe.training.settings.slots import CODE_KEYS
from fedpipe.user_code.recording import active_recorder, record_imports

_log = logging.getLogger(__name__)

_ALL_ROWS = 2**31 - 1


@dataclass(frozen=True)
class Result:
    """What `run` returns."""

    model: nn.Module  # trained, on the CPU, in evaluation mode
    metrics: list[dict[str, Any]]  # the lines of metrics.jsonl
    out: Path | None
    clients: list[dict[str, Any]] = field(default_factory=list, repr=False)  # as in clients.csv
    _own_tensors: OwnTensors = field(default_factory=dict, repr=False)

    def personal_model(self, client: int) -> nn.Module:
        """Return a new module with the model that `client` is scored with, before fine-tuning."""
        return with_own_tensors(clone(self.model), self._own_tensors, client)


def run(
    split: str | Path | Federation,
    out: str | Path | Literal[True] | None = None,
    *,
    cohorts: Iterable[ArrayLike] | None = None,
    parts: Sequence[Part | type[Part] | str] | str | None = None,
    progress: bool = True,
    pause_after: int | None = None,
    **flags: Any,
) -> Result:
    """Train on a split. Under torchrun, call this on every rank.

    `flags` are train.py's flags, with _ for -. `model` may also be a module or a function, `loss`
    and `lr_schedule` a function, and `task`, `algorithm`, any slot and each of `parts` a class
    or an object. `cohorts` lists each round's clients, in place of sampling. Without `out` nothing
    is written, and `out=True` names a folder under runs/ after the split and the settings. With
    `pause_after`, it evaluates, saves and returns after that round, and a later call goes on.
    """
    fed = split if isinstance(split, Federation) else load(split)
    pause = PAUSE.parse("pause_after", pause_after)
    fixed = None if cohorts is None else fixed_cohorts(cohorts, fed.num_clients)
    with ExitStack() as cleanup:
        outer = active_recorder()  # train.py's, or a build's
        recorder = outer or cleanup.enter_context(record_imports(unload=False))
        recorder.opened.ignored += results_folder(fed)
        flags["parts"], further = _further_parts(parts)
        resolved, objects, components, task = _resolve_for_split(fed, flags, fixed)
        full: dict[str, Any] = {"batch_size": _ALL_ROWS} if resolved["batch_size"] == "full" else {}
        settings = Settings(**resolved | full)
        device = choose_device(settings.device)
        ranks, watchdog, cores = Ranks(device), Watchdog(), torch.get_num_threads()
        record = initial_record(fed, task, resolved, fixed)
        if pixels := constant_pixels(fed, settings):
            fed, record["pixels"] = fed.with_pixels(pixels), asdict(pixels)
        named = [code for key, code in components.items() if key not in objects]
        if flags["parts"]:
            named += further.values()
        else:
            objects |= further
        if settings.client_models:
            components["model"] = [
                factories.resolve("model", m, {}) if ":" in m else m for m in settings.client_models
            ]
            named += filter(callable, components["model"])
        if settings.topology not in TOPOLOGIES:
            recorder.opened.add(edge_file(settings.topology))
        entries = users_entries(objects, named, recorder, is_own_process=bool(outer))
        record |= cleanup.enter_context(entries)
        if is_pretrained(settings.model):  # before the watchdog starts, as a download may be long
            lora = {key: getattr(settings, key) for key in LORA}
            factory = PretrainedFactory.locate(settings.model, fed.spec, **lora)
            components["model"] = factory
            record["pretrained"] = {"model": settings.model, "commit": factory.folder.commit}

        if out is True:
            out = ranks.run_on_rank_0(lambda: default_out(record, fed.split))
        path = Path(out).expanduser() if out else None
        writer = RunWriter(path, record) if path else None
        folder = OutFolder(writer.path, writer.record, fed.split) if writer else None
        if writer:
            cleanup.callback(writer.close)
        elif settings.tensorboard:
            raise FedpipeError("`tensorboard` writes into the run's folder. Give `out` too.")
        cleanup.enter_context(watchdog.watching(settings.timeout))
        cleanup.enter_context(torch_configured(settings, device))
        complete = folder is not None and ranks.run_on_rank_0(folder.is_complete)
        if not complete:
            ranks.run_on_all(lambda: _verify_digests(fed) if ranks.first_on_host else None)
        secret = ranks.run_on_rank_0(lambda: _secret(record, fed)) if settings.dp_clip else ""
        fed = scaled_by_client(fed) if settings.normalize_by == "client" else fed
        fed, given = task.prepare(fed, settings), resolved | components
        task.spec, lr_in = fed.spec, factories.learning_rates(settings, given["lr_schedule"])
        objective = factories.build_objective(task, given["loss"], device)
        model = factories.initial_model(fed, given["model"], objective, settings, device)
        chain = build_chain(settings, given, further, secret)
        let_change(model, chain.algorithm.changes_frozen)
        verbose = progress and ranks.rank == 0
        if writer and folder:
            writer.record |= frozen_digest(model)
            if ranks.run_on_rank_0(lambda: _is_complete(folder, writer, complete, cleanup)):
                return _load_complete_run(writer, model, ranks, verbose)

        # If the user built a module on each rank, its initial weights differ between the ranks.
        ranks.broadcast([*model.parameters(), *model.buffers()])

        def build(seed: int) -> nn.Module:
            seeded = replace(settings, seed=seed)
            return factories.initial_model(fed, given["model"], objective, seeded, device)

        anew = None if isinstance(given["model"], nn.Module) else build
        server = Server(fed, model, objective, chain, lr_in, fixed, ranks, watchdog, cores, anew)
        cleanup.enter_context(closing(server.threads))
        provenance = Provenance(
            server.describe_engine, chain.users_parts, recorder, ranks, record["reads_rounds"]
        )
        warnings = check_run(server.view(0), chain, server.scorer.has_rows)
        server.set_up()
        for text in warnings if ranks.rank == 0 else ():
            _log.warning("%s", text)
        loop = TrainingLoop(server, settings, writer, provenance, ranks, watchdog, verbose, pause)
        choice = server.trainer.choice
        loop.log(f"engine: {choice.name}, because {choice.why}")
        if writer:
            loop.log(f"writing to {writer.path}")
            writer.record["hardware"] = describe_hardware(device, ranks.world_size, cores)
            writer.record |= server.describe_run() | ({"warnings": warnings} if warnings else {})
        loop.resume()
        model, clients, own_tensors = loop.run()
        if folder and len(loop.metrics) == settings.rounds:
            ranks.run_on_rank_0(folder.drop_shorter_runs)
        return Result(model, loop.metrics, path, clients, own_tensors)


def _further_parts(parts: Any) -> tuple[list[str] | None, dict[str, Any]]:
    """Return the setting `parts`, if they are all given by name, and each one's class or object."""
    if is_named := not isinstance(parts, list | tuple) or all(isinstance(p, str) for p in parts):
        parts = OPTIONS["parts"].parse("parts", parts or None) or []
    found = {f"parts[{i}]": factories.resolve("part", part, {}) for i, part in enumerate(parts)}
    return (parts or None) if is_named else None, found


def _resolve_for_split(
    fed: Federation, flags: dict[str, Any], cohorts: list[np.ndarray] | None
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any], Task]:
    """Return the complete settings; the objects among `flags`; the user's code; and the task."""
    if isinstance(flags.get("model"), PathLike):
        flags["model"] = str(flags["model"])
    chosen = {key: flags.get(key) for key in CODE_KEYS}
    objects = {key: value for key, value in chosen.items() if not isinstance(value, str | None)}
    names = {key: factories.name_of(value) for key, value in objects.items()}
    classes = users_classes(chosen)
    arguments = OPTIONS["task_args"].parse("task_args", flags.get("task_args")) or {}
    own = construct("task", classes["task"], arguments) if "task" in classes else None
    task = factories.task_for(fed, own)
    resolved = _with_defaults_of_split(fed, task, flags | names, cohorts, classes)
    functions = {
        key: factories.resolve(key, name, {})
        for key in ("model", "loss", "lr_schedule")
        if key not in objects and ":" in (name := resolved[key] or "") and not is_pretrained(name)
    }
    return resolved, objects, functions | objects | classes, task


def _with_defaults_of_split(
    fed: Federation,
    task: Task,
    flags: Mapping[str, Any],
    cohorts: list[np.ndarray] | None,
    classes: Mapping[str, Any],
) -> dict[str, Any]:
    """Return the complete settings, including the defaults that depend on the split."""
    values = {key: value for key, value in flags.items() if value is not None}
    seed = SEED.parse("seed", values.pop("seed", fed.split.params.get("seed", 0)))
    algorithm = classes.get("algorithm") or ALGORITHMS.get(str(values.get("algorithm")).casefold())
    fixed_model = getattr(algorithm, "fixed_settings", {}).get("model")
    if fixed_model and fed.spec.kind == "text":
        raise FedpipeError(
            f"{values['algorithm']} fits a head to features, and this dataset holds tokens. Give "
            "the dataset an `encoder`."
        )
    defaults = {"model": factories.default_model(fed.spec), **task.default_settings(fed.spec)}
    defaults |= {"model": fixed_model} if fixed_model else {}
    defaults |= {"model": None} if values.get("client_models") else {}
    defaults |= {} if factories.takes_loss(task) else {"loss": None}
    if "bptt" in values and "bptt" not in defaults:
        raise FedpipeError(
            "`bptt` is only for language-model data, and this dataset is for another task."
        )
    values = {key: value for key, value in (defaults | values).items() if value is not None}
    resolved = resolve_settings({"rounds": len(cohorts)} | values if cohorts else values, classes)
    for key in ("dp_clip", "buffer", "unseen_clients") if cohorts else ():
        if resolved.get(key):
            raise FedpipeError(f"`cohorts` does not combine with `{key}`, which needs sampling.")
    if cohorts and (resolved["clients_per_round"] or resolved["sampling"] != "uniform"):
        raise FedpipeError("`cohorts` takes the place of `sampling` and `clients_per_round`.")
    if cohorts and resolved["rounds"] > len(cohorts):
        raise FedpipeError(f"`cohorts` lists {len(cohorts)} rounds, and `rounds` asks for more.")
    clients = seen_clients(resolved, fed.num_clients)
    return {"seed": seed, **with_defaults(resolved, clients, fed.split.train)}


def _secret(record: Mapping[str, Any], fed: Federation) -> str:
    """Return a private run's secret. With `dp_seed`, runs share one only if they are one run."""
    if record["settings"]["dp_seed"] is None:
        return secrets.token_hex(32)
    identity = identifying_settings(record["settings"])
    return json_digest([identity, record["objects"], fed.split.settings])


def _verify_digests(fed: Federation) -> None:
    fed.split.verify()
    fed.data.verify()


def _is_complete(folder: OutFolder, writer: RunWriter, was: bool, cleanup: ExitStack) -> bool:
    """Look again, now that the frozen weights are known. A folder to be written is locked first."""
    if was and folder.is_complete():
        folder.adopt_code()
        return True
    cleanup.enter_context(writer.locked())
    folder.make_room()
    return folder.is_complete()


def _load_complete_run(writer: RunWriter, model: nn.Module, ranks: Ranks, verbose: bool) -> Result:
    path = writer.path

    def read() -> tuple[Any, ...]:
        with explain_failure(f"reading {path / MODEL}"):
            state = torch.load(path / MODEL, weights_only=True)
        folder = RunFolder(path)
        writer.add_missing_events(metrics := folder.metrics())
        return state, metrics, folder.client_scores(), read_own_tensors(path)

    state, metrics, *of_clients = ranks.run_on_rank_0(read)
    with explain_failure(f"loading {path / MODEL}"):
        model.load_state_dict(state)
    if verbose:
        print(f"{path} is complete. A larger --rounds would extend it.", file=sys.stderr)
    return Result(model.cpu().eval(), metrics, path, *of_clients)
