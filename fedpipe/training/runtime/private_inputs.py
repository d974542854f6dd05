"""Keeping statistics of all clients' rows out of a private run, whose ε could not cover them."""

from dataclasses import replace

from torch import nn

from fedpipe.data.federation import Federation
from fedpipe.store.data import Pixels
from fedpipe.training.api.task import TalliedTask, Task
from fedpipe.training.models.dense import Standardize
from fedpipe.training.settings.flags import Settings
from fedpipe.training.settings.requirements import check_record_privacy, check_statistics


def constant_pixels(fed: Federation, settings: Settings) -> Pixels | None:
    """Return what takes the place of pixel scales that were measured: 0..1 becomes −1..1."""
    is_scaled = not (settings.public_statistics or settings.no_normalize)
    if settings.dp_clip and is_scaled and fed.data.pixels and fed.data.has_measured_pixels:
        halves = [0.5] * len(fed.data.pixels.mean)
        return replace(fed.data.pixels, mean=halves, std=halves)
    return None


def refuse_private_statistics(
    fed: Federation, module: nn.Module, task: Task, settings: Settings
) -> None:
    check_record_privacy(vars(settings), (data := fed.data).task)
    has_words = data.modality == "text" and not data.tokenizer and data.embeddings is None
    numeric = {column["name"] for column in data.info.get("columns", ()) if column["means"]}
    check_statistics(
        vars(settings),
        inputs=any(isinstance(layer, Standardize) for layer in module.modules()),
        targets=data.target_scale is not None and isinstance(task, TalliedTask),
        vocabulary=has_words and not data.params.get("vocab_file"),
        gaps=not numeric.isdisjoint(data.info.get("missing_values", ())),
        categories=any(column["categories"] for column in data.info.get("columns", ())),
    )
