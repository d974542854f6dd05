"""Loading a pretrained model with the head that the data needs."""

import inspect
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from fedpipe.data.federation import DataSpec
from fedpipe.errors import FedpipeError
from fedpipe.options import BelowOne, Count, Positive
from fedpipe.pretrained.fetch import model_for_dataset
from fedpipe.pretrained.folder import ModelFolder
from fedpipe.pretrained.libraries import library, quiet_transformers
from fedpipe.pretrained.tokenizer import PretrainedTokenizer
from fedpipe.store.data import LABELLED_TASKS
from fedpipe.training.models.arguments import parse_model_arg
from fedpipe.training.models.pretrained.base import PretrainedModel
from fedpipe.training.models.pretrained.images import ImageClassifier, Preprocessing
from fedpipe.training.models.pretrained.lora import add_adapter
from fedpipe.training.models.pretrained.text import CausalLanguageModel, TextClassifier

log = logging.getLogger(__name__)

_LOCAL = {"local_files_only": True, "trust_remote_code": False}


class _Loaded(NamedTuple):
    model: nn.Module
    task_type: str | None  # peft's
    heads: list[str]  # the layers that train in whole beside an adapter
    new: set[str]  # the parameters that the model's files do not have


@dataclass(frozen=True)
class PretrainedFactory:
    """A model's function, like those of the built-in models."""

    folder: ModelFolder
    lora: dict[str, Any] = field(default_factory=dict)  # the run's keys

    @classmethod
    def locate(cls, name: str, spec: DataSpec, **lora: Any) -> Self:
        if spec.kind == "features":
            raise FedpipeError(
                f"{name} takes texts or images, and this dataset holds features. Train on a "
                "dataset without `encoder`, or choose the `model` linear or mlp."
            )
        return cls(model_for_dataset(name, Path(spec.folder) if spec.folder else None), lora)

    def __call__(
        self,
        spec: DataSpec,
        dropout: float | None = None,
        size: int | None = None,
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        lora_targets: str | Sequence[str] | None = None,
    ) -> PretrainedModel:
        """`dropout` replaces all of the model's rates, and `size` the side that images get."""
        if self.lora and (lora_rank or lora_alpha or lora_targets):
            raise FedpipeError("the `lora_` keys go beside `model_args`, not into it.")
        lora = self.lora or _lora_keys(lora_rank, lora_alpha, lora_targets)
        rate = None if dropout is None else parse_model_arg("dropout", BelowOne, dropout)
        self.folder.require_inputs(images=spec.kind == "images")
        if spec.kind == "images":
            side = size and parse_model_arg("size", Count, size)
            return self._for_images(spec, rate, side, lora)
        if size:
            raise FedpipeError("`size` in `model_args` is for images. Leave it out.")
        return self._for_text(spec, rate, lora)

    def _for_text(self, spec: DataSpec, dropout: float | None, lora: Any) -> PretrainedModel:
        name, tokenizer = self.folder.name, PretrainedTokenizer(self.folder)
        if spec.tokenizer is None or spec.tokenizer.digest != tokenizer.info.digest:
            raise FedpipeError(
                f"the tokenizer of {name} is not the one that this dataset was built with, so the "
                f"ids would mean other words. Set `tokenizer: {name}` for the dataset."
            )
        module: TextClassifier | CausalLanguageModel
        if spec.task in LABELLED_TASKS:
            changes = {"num_labels": spec.num_classes, "pad_token_id": spec.padding_id}
            loaded = self._from_transformers("SequenceClassification", "SEQ_CLS", dropout, changes)
            module = TextClassifier(*self._adapted(loaded, lora))
            module.separator_id = tokenizer.info.separator_id
        else:
            loaded = self._from_transformers("CausalLM", "CAUSAL_LM", dropout, {})
            module = CausalLanguageModel(*self._adapted(loaded, lora))
        module.limit = tokenizer.model_limit
        _refuse_seeing_padding(module, name, tokenizer.encode(["a b c"]).values, spec.padding_id)
        return module

    def _for_images(
        self, spec: DataSpec, dropout: float | None, size: int | None, lora: Any
    ) -> PretrainedModel:
        if self.folder.is_timm:
            loaded = self._from_timm(spec, dropout, size)
            config = library("timm").data.resolve_model_data_config(loaded.model)
            steps = Preprocessing.of_timm(config)
        else:
            changes = {"num_labels": spec.num_classes}
            loaded = self._from_transformers("ImageClassification", None, dropout, changes)
            with self.folder.loading("an image classifier"), quiet_transformers():
                processors = library("transformers").AutoImageProcessor
                processor = processors.from_pretrained(self.folder.path, **_LOCAL)
                steps = Preprocessing.of_transformers(processor)
        takes = inspect.signature(loaded.model.forward).parameters
        module = ImageClassifier(*self._adapted(loaded, lora))
        module.set_preprocessing(steps, spec.pixels)
        if not (self.folder.is_timm or size or module.prepares_like(processor)):
            raise FedpipeError(
                f"{self.folder.name} prepares images in a way that fedpipe cannot repeat. Use it "
                "as an `encoder`, or load it in a `model` function of your own."
            )
        if size and "interpolate_pos_encoding" in takes:
            module.arguments = {"interpolate_pos_encoding": True}
        steps = steps._replace(resize=size, crop=(size, size)) if size else steps
        module.set_preprocessing(steps, spec.pixels)
        # Here, as each engine would otherwise convert a copy of the frozen base.
        return module.to(memory_format=torch.channels_last)

    def _from_transformers(
        self, task: str, task_type: str | None, dropout: float | None, changes: dict[str, Any]
    ) -> _Loaded:
        transformers, path = library("transformers"), self.folder.path
        with self.folder.loading(f"a model for {task}"), quiet_transformers():
            config = transformers.AutoConfig.from_pretrained(path, **_LOCAL)
            rates = {k: v for k, v in vars(config).items() if "drop" in k and type(v) is float}
            changes = changes | ({} if dropout is None else dict.fromkeys(rates, dropout))
            config.update(changes | ({"use_cache": False} if hasattr(config, "use_cache") else {}))
            model, report = getattr(transformers, f"AutoModelFor{task}").from_pretrained(
                path,
                config=config,
                dtype=torch.float32,
                use_safetensors=True,
                ignore_mismatched_sizes=True,  # a head for other classes
                output_loading_info=True,
                **_LOCAL,
            )
        new = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
        new &= dict(model.named_parameters()).keys()
        heads = [] if task == "CausalLM" else _heads(model, new)
        if random := [key for key in new if not key.startswith(tuple(f"{h}." for h in heads))]:
            raise FedpipeError(
                f"{self.folder.name} has no weights for {min(random)}, so it is not a pretrained "
                f"model for {task}. Choose another `model`."
            )
        if heads and not new:
            log.warning(
                f"{self.folder.name} keeps the head that it was trained with, whose outputs are "
                f"{', '.join(map(str, [*config.id2label.values()][:5]))}. They now stand for the "
                "dataset's classes, in their order."
            )
        return _Loaded(model, task_type, heads, new)

    def _from_timm(self, spec: DataSpec, dropout: float | None, size: int | None) -> _Loaded:
        timm, source = library("timm"), f"local-dir:{self.folder.path}"
        options: dict[str, Any] = {"num_classes": spec.num_classes, "drop_rate": dropout}
        if self.folder.config.get("pretrained_cfg", {}).get("fixed_input_size"):
            options["img_size"] = size  # timm then resizes the position embeddings
        with self.folder.loading("an image classifier"):
            model = timm.create_model(source, pretrained=True, **options)
        named = model.pretrained_cfg["classifier"]
        heads = [named] if isinstance(named, str) else list(named)
        new = {key for key in model.state_dict() if key.startswith(tuple(f"{h}." for h in heads))}
        return _Loaded(model, None, heads, new)

    def _adapted(self, loaded: _Loaded, lora: Any) -> tuple[nn.Module, str, list[Tensor]]:
        """Return the arguments of `PretrainedModel`."""
        model = loaded.model
        tensors = [*model.named_parameters(), *model.named_buffers()]
        from_files = [tensor for key, tensor in tensors if key not in loaded.new]
        if lora["lora_rank"]:
            keys = (lora[f"lora_{key}"] for key in ("rank", "alpha", "targets"))
            model = add_adapter(model, self.folder, loaded.task_type, loaded.heads, *keys)
        return model, self.folder.name, from_files


def _heads(model: Any, new: set[str]) -> list[str]:
    """Return a classifier's layers outside its body, and any pooler that is `new`."""
    children = [name for name, layer in model.named_children() if [*layer.parameters()]]
    if model.base_model_prefix in children:
        outside = [name for name in children if name != model.base_model_prefix]
    else:  # as in CLIP's classifier
        outside = [name for name in children if "classifier" in name or "score" in name]
    poolers = {key.rpartition(".")[0] for key in new if ".pooler." in key}
    return outside + sorted(poolers)


def _lora_keys(rank: Any, alpha: Any, targets: Any) -> dict[str, Any]:
    return {
        "lora_rank": rank and parse_model_arg("lora_rank", Count, rank),
        "lora_alpha": alpha and parse_model_arg("lora_alpha", Positive, alpha),
        "lora_targets": targets.split(",") if isinstance(targets, str) else targets,
    }


@torch.no_grad()
def _refuse_seeing_padding(module: nn.Module, name: str, text: Any, padding_id: int) -> None:
    """Raise if what follows a text changes its scores, as with BERT for a language model."""
    ids = torch.tensor([*text, *[padding_id] * 3])[:, None]
    length, module = torch.tensor([len(text)]), module.eval()
    with module.register_forward_pre_hook(lambda *_: None):  # which keeps the padding in
        alone, padded = module((ids[: len(text)], length)), module((ids, length))
    module.train()
    if not torch.allclose(alone, padded[: len(alone)], atol=1e-3 * alone.abs().max().item()):
        raise FedpipeError(
            f"the scores of {name} for a text depend on what follows it, so it cannot train on "
            "this data. For running text or dialogues, choose a causal model such as "
            "distilbert/distilgpt2; for labels, one that takes padding on the right."
        )
