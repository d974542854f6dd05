"""Adding a LoRA adapter to a model, with peft."""

import warnings
from collections.abc import Sequence
from typing import Any

from torch import nn

from fedpipe.errors import error_context, unknown_name
from fedpipe.pretrained.folder import ModelFolder
from fedpipe.pretrained.libraries import library

_ALL_LINEAR = "all-linear"
# What attention's projections of queries and values are called, in models that peft does not list.
_ATTENTION = {"q_lin", "v_lin", "q_proj", "v_proj", "query", "value", "q", "v", "qkv", "Wqkv"}


def add_adapter(
    model: Any,
    folder: ModelFolder,
    task_type: str | None,
    heads: Sequence[str],
    rank: int,
    alpha: float | None,
    targets: Sequence[str] | None,
) -> nn.Module:
    """Return peft's model, in which only the adapter and the layers `heads` train."""
    peft = library("peft")
    with error_context("`lora_targets`"):
        layers = _target_layers(model, heads, targets)
    config = peft.LoraConfig(
        task_type=task_type,
        r=rank,
        lora_alpha=int(alpha) if alpha and alpha % 1 == 0 else alpha or rank,
        target_modules=layers,
        modules_to_save=list(heads) or None,
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft corrects that itself
        adapted = peft.get_peft_model(model, config)
    config = adapted.peft_config["default"]
    # As peft keeps a set, whose order would differ between two processes' files.
    config.target_modules = sorted(config.target_modules)
    config.base_model_name_or_path = folder.name.partition("@")[0] if folder.commit else folder.name
    config.revision = folder.commit
    return adapted


def _target_layers(model: Any, heads: Sequence[str], targets: Sequence[str] | None) -> list[str]:
    """Return names, or ends of names, as peft's `target_modules` takes them."""
    output = getattr(model, "get_output_embeddings", lambda: None)()
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if not any(f"{name}.".startswith(f"{head}.") for head in heads)
    }
    linear = [name for name, layer in layers.items() if _is_linear(layer) and layer is not output]
    ends = {name.rpartition(".")[2] for name in linear}
    if not targets:
        known = library("peft.utils").TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING
        listed = known.get(getattr(getattr(model, "config", None), "model_type", None), ())
        return sorted(ends & {*listed} or ends & _ATTENTION) or linear
    if [target.casefold().replace("_", "-") for target in targets] == [_ALL_LINEAR]:
        return linear
    # peft passes over a name that matches nothing, as long as another one does.
    for target in targets:
        if not any(f".{name}".endswith(f".{target}") for name in layers):
            raise unknown_name("layer", target, [*sorted(ends), _ALL_LINEAR])
    return list(targets)


def _is_linear(layer: nn.Module) -> bool:
    # GPT-2's linear layers are of a class that transformers calls Conv1D.
    if isinstance(layer, nn.Linear) or type(layer).__name__ == "Conv1D":
        return True
    return isinstance(layer, nn.Conv2d) and layer.groups == 1
