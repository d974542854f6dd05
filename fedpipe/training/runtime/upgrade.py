"""Reading runs whose run.json has format version 1, which fedpipe 0.1 wrote. Imports no torch.

Some defaults have changed since, and some results were wrong. All other runs are as good as new.
"""

import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from fedpipe.partition.own_rows import own_rows
from fedpipe.store.run import EXPLODED, MODEL, RunFolder
from fedpipe.store.split import SplitFile
from fedpipe.training.methods.algorithms import ALGORITHMS
from fedpipe.training.models import MODELS
from fedpipe.training.settings.combinations import has_aggregator, is_private, personal_selectors
from fedpipe.training.settings.resolve import default_lr, has_corrections, with_defaults

Values = Mapping[str, Any]

_LR, _DELTA = 0.05, 1e-5  # the defaults of every optimizer, and of every number of clients
# About the most that a new model's loss is: targets are standardised, and e¹² classes are many.
_FIRST_LOSS = {"mse": 1, "hinge": 2, "cross_entropy": 12}


def is_old(record: Values) -> bool:
    return record.get("format_version") == 1


def upgraded(settings: Values, has_equal_sizes: Callable[[], bool]) -> Values:
    """Return stored settings with the `corrections` that they left unsaid.

    These were plain, which among clients of equal weight is what `weighted` is.
    """
    if not has_corrections(settings) or settings.get("algorithm_args"):
        return settings
    weighted = _weighs_equally(settings, has_equal_sizes)
    return {**settings, "algorithm_args": {"corrections": "weighted" if weighted else "plain"}}


def in_effect(settings: Values, split: SplitFile) -> dict[str, Any]:
    """Return one form for all settings that a changed default leaves the same run on this split."""
    clients = len(split.train)
    clients -= round(clients * settings.get("unseen_clients", 0))
    same = dict(upgraded(settings, lambda: has_equal_sizes(split)))
    if _weighs_equally(same, lambda: has_equal_sizes(split)):
        same |= {"algorithm_args": None} if has_corrections(same) else {}
        same |= {"weighting": "uniform"} if same["algorithm"] == "feddyn" else {}
    return with_defaults({"local_opt": "sgd", **same}, clients, split.train)


def has_equal_sizes(split: SplitFile) -> bool:
    sizes = split.train.sizes
    return bool(sizes.min() == sizes.max())


def other_spellings(settings: Values) -> dict[str, Sequence[Any]]:
    """Return the keys whose default has changed, with the values that may name this run's folder.

    That is the folder of the same config under 0.1, or of a config that spells a default out.
    """
    get, found = settings.get, dict[str, Sequence[Any]]()
    if (usual := default_lr(settings["local_opt"])) != _LR and get("lr") in (None, usual, _LR):
        found["lr"] = None, get("lr") or usual
    if has_corrections(settings):
        found["algorithm_args"] = None, {"corrections": "plain"}, {"corrections": "weighted"}
    if settings["algorithm"] == "feddyn" or settings["sampling"] == "size":
        found["weighting"] = "samples", "uniform"
    if get("dp_clip"):
        found["no_normalize"] = get("no_normalize"), True
        found["public_statistics"] = get("public_statistics"), False
        found["dp_seed"] = get("dp_seed"), None
        found["dp_delta"] = (
            (None, _DELTA) if get("dp_delta") in (None, _DELTA) else [get("dp_delta")]
        )
    return found


def correction(run: RunFolder, record: Values, split: Callable[[], SplitFile]) -> str | None:
    """Say what was wrong with an old run, or None if the same settings give the same numbers."""
    if not is_old(record):
        return None
    settings = record["settings"]
    get = settings.get
    if is_private(settings):
        return "its noise came from the public seed"
    if get("sampling") == "size" and get("clients_per_round"):
        return "`sampling: size` now draws with replacement"
    if get("attackers") and not get("extra_attackers") and not get("bptt"):
        return "its clients' scores counted the attackers"
    if has_aggregator(settings) and _may_share_statistics(run, record):
        return "its running statistics bypassed the aggregator"
    if has_aggregator(settings) and _may_have_small_cohorts(settings, split):
        return "its smaller cohorts may have let attackers through"
    by_rows = get("algorithm_args") == {"corrections": "weighted"}
    is_scaffold = settings["algorithm"] in ("scaffold", "episodepp")
    if is_scaffold and by_rows and get("weighting") == "uniform" and not has_equal_sizes(split()):
        return "its `corrections` went by rows, and not by its `weighting`"
    return _wrongly_scored(record, split)


def has_exploded(record: Values, lines: Sequence[Values]) -> bool:
    """Return whether a complete run's loss exploded. An old run's first loss is estimated.

    This decides which runs count in tuning, so test rows judge only a run without validation rows.
    """
    settings = record["settings"]
    if settings.get("attackers") or settings.get("dp_clip"):
        return False
    if lines and "target_scale" in record:
        # The run judged the server's model. Guessing the mean has the targets' deviation as RMSE.
        servers, prefix = ("val_rmse", "val_") if "val_rmse" in lines[-1] else ("test_rmse", "")
        usual = max(*record["target_scale"]["std"], lines[-1].get(servers, 0))
        own = max(lines[-1].get(f"{prefix}{of}_rmse", 0) for of in ("personal", "unseen"))
        if own**2 > EXPLODED * usual**2:
            return True
    if not is_old(record):
        return bool(record.get("exploded"))
    if not (losses := [line["train_loss"] for line in lines if line.get("train_loss")]):
        return False
    first = max(1, min(losses[0], _FIRST_LOSS.get(settings["loss"], losses[0])))
    last = losses[-1] if record.get("personalised") else lines[-1].get("val_loss", losses[-1])
    return last > EXPLODED * first


def _weighs_equally(settings: Values, has_equal_sizes: Callable[[], bool]) -> bool:
    # A language model's clients count by their windows, of which the split knows nothing.
    is_language_model = settings.get("bptt") or settings.get("model") == "lstm-lm"
    return settings.get("weighting") == "uniform" or (not is_language_model and has_equal_sizes())


def _may_have_small_cohorts(settings: Values, split: Callable[[], SplitFile]) -> bool:
    needed = 2 * ((settings.get("aggregator_args") or {}).get("f") or 0) + 3
    if settings.get("sampling") == "periodic":
        return 0 < len(split().train) % settings["sampling_param"][0] < needed
    if settings.get("sampling") == "poisson" and (expected := settings.get("clients_per_round")):
        return expected - 5 * expected**0.5 < needed
    return False


def _may_share_statistics(run: RunFolder, record: Values) -> bool:
    settings = record["settings"]
    personal = personal_selectors(settings, ALGORITHMS.get(settings["algorithm"]))
    if record.get("engine", {}).get("stacked") or "norm" in personal:
        return False
    if settings["model"] in MODELS:
        return str((settings["model_args"] or {}).get("norm")).casefold() == "batch"
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(run.path / MODEL) as archive:
        pickles = (name for name in archive.namelist() if name.endswith("data.pkl"))
        return any(b"running_" in archive.read(name) for name in pickles)
    return True


def _wrongly_scored(record: Values, open_split: Callable[[], SplitFile]) -> str | None:
    split, is_personal = open_split(), bool(record.get("personalised"))
    if split.noise and len(split.val) and not record.get("noisy_validation"):
        return "its validation rows lacked their `feature_noise`"
    if not (is_personal or split.input_changes) or record["settings"].get("bptt"):
        return None
    owned = own_rows(split, split.open_data(), is_personal)
    if not owned or (len(split.val) and "val" not in owned):
        return "rows of no client were taken for the clients' own"
    return None
