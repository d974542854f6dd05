"""The encoders of sentence-transformers, transformers and timm, each with its own preprocessing."""

import threading
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from fedpipe.errors import FedpipeError
from fedpipe.pretrained.encoders.base import Encoder
from fedpipe.pretrained.folder import ModelFolder
from fedpipe.pretrained.libraries import explain_library_errors, library, quiet_transformers

# On a CPU a batch's activations should fit the cache. A GPU needs far more to be busy.
_TOKENS_ON_CPU, _TOKENS_ON_GPU = 1024, 16384
_IMAGES_ON_CPU, _IMAGES_ON_GPU = 4, 64


def load_encoder(
    folder: ModelFolder, images: bool, device: torch.device, precision: str, threads: int
) -> Encoder:
    folder.require_inputs(images)
    kind: type[_TorchEncoder] = _SentenceTransformer
    if images and not folder.is_sentence_transformer:
        kind = _Timm if folder.is_timm else _VisionTransformers
    with folder.loading("an encoder"):
        dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        encoder = kind(folder, device, dtype, threads)
    trial = [Image.radial_gradient("L").convert("RGB") if images else "a trial"]
    if not np.allclose(encoder(trial), encoder(trial), rtol=1e-2, atol=1e-3, equal_nan=True):
        raise FedpipeError(
            f"{folder.name} draws random numbers, so an input would not have one vector. Choose "
            "another `encoder`."
        )
    return encoder


def _refuse_missing_weights(folder: ModelFolder, missing: Iterable[str]) -> None:
    """transformers would fill them in at random. The pooler and the mask token go unused."""
    if random := [name for name in missing if "pooler" not in name and "mask_token" not in name]:
        raise FedpipeError(
            f"{folder.name} has no weights for {min(random)}, so its features would be partly "
            "random. Save the model with its library's `save_pretrained`, or choose another."
        )


class _TorchEncoder(Encoder):
    def __init__(
        self, folder: ModelFolder, device: torch.device, dtype: torch.dtype, threads: int
    ) -> None:
        self._name, self._device, self._dtype, self.threads = folder.name, device, dtype, threads
        on_cpu = device.type == "cpu"
        self.tokens_at_once = _TOKENS_ON_CPU if on_cpu else _TOKENS_ON_GPU
        self.images_at_once = _IMAGES_ON_CPU if on_cpu else _IMAGES_ON_GPU
        # Threads prepare their batches side by side, and take turns on a GPU to spare its memory.
        self._turn = threading.Semaphore(threads if on_cpu else 1)
        self.model: Any = self._load(folder).eval().to(device, dtype)

    def __call__(self, batch: list[Any]) -> np.ndarray:
        remedy = "Check that the model gives one vector for each input."
        with torch.inference_mode(), explain_library_errors(f"encode with {self._name}", remedy):
            inputs = self._prepare(batch)
            with self._turn:
                moved = {key: self._to_device(value) for key, value in inputs.items()}
                return self._forward(moved).flatten(1).float().cpu().numpy()

    def _to_device(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return value.to(self._device, self._dtype if value.is_floating_point() else None)

    @abstractmethod
    def _load(self, folder: ModelFolder) -> nn.Module: ...

    @abstractmethod
    def _prepare(self, batch: list[Any]) -> dict[str, Any]: ...

    @abstractmethod
    def _forward(self, inputs: dict[str, Any]) -> Tensor: ...


class _SentenceTransformer(_TorchEncoder):
    """Also for a plain model of transformers, whose tokens that library knows how to pool."""

    def _load(self, folder: ModelFolder) -> nn.Module:
        with quiet_transformers():
            model = library("sentence_transformers").SentenceTransformer(
                str(folder.path),
                device="cpu",
                local_files_only=True,
                model_kwargs={"dtype": torch.float32, "use_safetensors": True},
            )
            # That library passes on no report of the weights, so its model is loaded once more.
            if (body := getattr(model[0], "auto_model", None)) is not None and folder.config:
                _, report = type(body).from_pretrained(
                    folder.path, config=body.config, use_safetensors=True, output_loading_info=True
                )
                _refuse_missing_weights(folder, report["missing_keys"])
        self._prompt = model.prompts.get(model.default_prompt_name) or ""
        self._tokenizing = threading.Lock()  # a call changes the tokenizer's settings
        # Static embeddings have a tokenizer of another kind, and neither padding nor a limit.
        tokenizer = getattr(model[0], "tokenizer", None)
        self._tokenizer: Any = tokenizer if hasattr(tokenizer, "pad_token") else None
        self._for_empty = ""
        if self._tokenizer is not None:
            self.limit = model.max_seq_length
            self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
            # GPT-2's adds no special tokens, and no model takes a text of no tokens.
            self._for_empty = "" if self.lengths([""])[0] else self._tokenizer.pad_token
        return model

    def lengths(self, texts: Sequence[str]) -> list[int]:
        if self._tokenizer is None:
            return super().lengths(texts)
        encoded = self._tokenizer(
            [self._prompt + text for text in texts],
            verbose=False,
            return_attention_mask=False,
            return_token_type_ids=False,
        )
        return [*map(len, encoded.input_ids)]

    def _prepare(self, batch: list[Any]) -> dict[str, Any]:
        if isinstance(batch[0], str):
            batch = [text or self._for_empty for text in batch]
        with self._tokenizing:
            return self.model.preprocess(batch, prompt=self._prompt or None)

    def _forward(self, inputs: dict[str, Any]) -> Tensor:
        return self.model(inputs)["sentence_embedding"][:, : self.model.truncate_dim]


class _Timm(_TorchEncoder):
    """The features that enter the model's classifier."""

    def _load(self, folder: ModelFolder) -> nn.Module:
        timm = library("timm")
        model = timm.create_model(f"local-dir:{folder.path}", pretrained=True, num_classes=0)
        self._transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        self._mode = "L" if model.pretrained_cfg["input_size"][0] == 1 else "RGB"
        return model.to(memory_format=torch.channels_last)

    def _prepare(self, batch: list[Any]) -> dict[str, Any]:
        pixels = torch.stack([self._transform(image.convert(self._mode)) for image in batch])
        return {"pixels": pixels.contiguous(memory_format=torch.channels_last)}

    def _forward(self, inputs: dict[str, Any]) -> Tensor:
        return self.model(inputs["pixels"])


class _VisionTransformers(_TorchEncoder):
    """CLIP's image features; else the pooled output; without a trained pooler, the first token."""

    def _load(self, folder: ModelFolder) -> nn.Module:
        transformers = library("transformers")
        options = {"local_files_only": True, "trust_remote_code": False}
        with quiet_transformers():
            self._processor = transformers.AutoImageProcessor.from_pretrained(
                folder.path, **options
            )
            model, report = transformers.AutoModel.from_pretrained(
                folder.path,
                dtype=torch.float32,
                use_safetensors=True,
                output_loading_info=True,
                **options,
            )
        _refuse_missing_weights(folder, missing := report["missing_keys"])
        if hasattr(model.config, "mask_ratio"):  # MAE hides patches even in evaluation
            model.config.mask_ratio = 0.0
        self._has_pooler = not any("pooler" in name for name in missing)
        return model

    def _prepare(self, batch: list[Any]) -> dict[str, Any]:
        return dict(self._processor(images=batch, return_tensors="pt"))

    def _forward(self, inputs: dict[str, Any]) -> Tensor:
        if hasattr(config := self.model.config, "mask_ratio"):  # and it would shuffle them
            pixels = inputs["pixel_values"]
            patches = torch.arange(pixels[0, 0].numel() // config.patch_size**2)
            inputs["noise"] = patches.to(pixels.device).expand(len(pixels), -1)
        outputs = getattr(self.model, "get_image_features", self.model)(**inputs)
        if self._has_pooler and outputs.get("pooler_output") is not None:
            return outputs.pooler_output
        states = outputs.last_hidden_state
        return states[:, 0] if states.ndim == 3 else states.mean((2, 3))
