"""The module around a pretrained model."""

import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from fedpipe.errors import FedpipeError
from fedpipe.pretrained.libraries import library
from fedpipe.store.atomic import atomic_path, explain_write_errors
from fedpipe.training.models.freezing import changing_frozen
from fedpipe.training.models.tensor_digest import tensor_digest

_WEIGHTS = "adapter_model.safetensors"


class PretrainedModel(nn.Module):
    """`model` is the library's own model or, with LoRA, peft's.

    `state_dict` leaves out the frozen tensors that came from the model's files. Its metadata names
    them and holds their digest, which `load_state_dict` checks.
    """

    def __init__(self, model: nn.Module, name: str, from_files: Iterable[Tensor]) -> None:
        super().__init__()
        self.model: Any = model
        self._name, loaded = name, set(map(id, from_files))
        self._from_files = {key for key, tensor in self._tensors().items() if id(tensor) in loaded}
        self.register_state_dict_post_hook(_leave_out_base)
        self.register_load_state_dict_pre_hook(_fill_in_base)
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        # An adapter holds no running statistics, so they must stay as the base has them.
        for layer in self._frozen_norms():
            layer.eval()
        return self

    @property
    def has_adapter(self) -> bool:
        return hasattr(self.model, "peft_config")

    def save_adapter(self, folder: str | Path) -> None:
        """Write the two files that `PeftModel.from_pretrained` reads."""
        if not self.has_adapter:
            raise FedpipeError("this model has no adapter. Train it with `lora_rank`.")
        folder = Path(folder).expanduser()
        with explain_write_errors(folder), tempfile.TemporaryDirectory() as written:
            # With "auto", peft would ask the Hub whether the vocabulary has grown.
            self.model.save_pretrained(written, save_embedding_layers=False)
            if changed := changing_frozen(self.model):
                # peft loads any weight of the base that it finds there, as it does embeddings.
                files, path = library("safetensors.torch"), Path(written, _WEIGHTS)
                tensors = {name: tensor.contiguous() for name, tensor in changed.items()}
                files.save_file(files.load(path.read_bytes()) | tensors, path, {"format": "pt"})
            # The config comes last, as peft knows an adapter by it.
            for file in (_WEIGHTS, "adapter_config.json"):
                with atomic_path(folder / file) as temporary:
                    shutil.copyfile(Path(written, file), temporary)

    def _frozen_norms(self) -> list[nn.Module]:
        norms = (layer for layer in self.modules() if isinstance(layer, _NormBase))
        return [
            layer
            for layer in norms
            if self.has_adapter or layer.affine
            if not any(p.requires_grad for p in layer.parameters())
        ]

    def _tensors(self) -> dict[str, Tensor]:
        parameters = self.named_parameters(remove_duplicate=False)
        return {**dict(parameters), **dict(self.named_buffers(remove_duplicate=False))}

    def _unused(self) -> dict[str, Tensor]:
        """Return the heads that peft keeps beside the copies which it trains."""
        return {key: t for key, t in self._tensors().items() if ".original_module." in key}

    def _base(self) -> dict[str, Tensor]:
        """Return the tensors that are still as in the model's files."""
        statistics = {id(buffer) for layer in self._frozen_norms() for buffer in layer.buffers()}
        changed = changing_frozen(self)
        return {
            key: tensor
            for key, tensor in self._tensors().items()
            if key in self._from_files and key not in changed
            if id(tensor) in statistics
            or (isinstance(tensor, nn.Parameter) and not tensor.requires_grad)
        }


def _leave_out_base(module: Any, state: dict[str, Any], prefix: str, metadata: Any) -> None:
    for key in module._unused():
        state.pop(prefix + key, None)
    base = {key: state.pop(prefix + key) for key in module._base() if prefix + key in state}
    if base:
        metadata |= {"base": sorted(base), "base_digest": tensor_digest(base)}


def _fill_in_base(
    module: Any, state: dict[str, Any], prefix: str, metadata: Mapping[str, Any], *_: Any
) -> None:
    # A copy of the state may have lost its metadata.
    tensors, base = module._tensors(), module._base()
    if "base" in metadata:
        base = {key: tensors[key] for key in metadata["base"] if key in tensors}
        if tensor_digest(base) != metadata["base_digest"]:
            raise FedpipeError(
                f"these weights were trained on another base than this {module._name}, or with "
                "other `lora_` keys. Build the model as the run's run.json describes it."
            )
    for key, tensor in (base | module._unused()).items():
        state.setdefault(prefix + key, tensor)
