"""A model's files on this machine: what kind of model they hold, and whether it is safe to load."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from fedpipe.errors import FedpipeError
from fedpipe.pretrained.libraries import explain_library_errors, library
from fedpipe.sources.archives.members import walk
from fedpipe.sources.download.receipt import Receipt, ReceiptEntry
from fedpipe.store.atomic import read_json

# The files that the libraries read. A repository often holds its weights in several more formats.
SETTINGS = "*.json", "*.txt", "*.model", "*.jinja", "*.spm", "*.codes", "*.tiktoken"
WEIGHTS = "model.safetensors", "model-*-of-*.safetensors", "*/model.safetensors"
UNUSED = "onnx/*", "openvino/*", "coreml/*", "original/*", "runs/*", "checkpoint-*/*", ".*"

_NO_REMOTE_CODE = (
    "needs code from its repository ({}), and fedpipe runs none. Choose a model that transformers "
    "itself implements; or read that code, and load the model in a function of your own, named as "
    "package.module:function."
)


@dataclass(frozen=True)
class ModelFolder:
    name: str  # as the user gave it
    path: Path
    commit: str | None = None  # on the Hub

    @classmethod
    def from_receipt(cls, receipt: Receipt) -> Self:
        relative, [entry] = next(iter(receipt.items.items()))
        folder = Path(entry.path).parents[relative.count("/")]
        return cls(receipt.params["model"], folder, receipt.commit)

    def receipt(self, weights: bool) -> Receipt:
        """Hash each file that is used, and not the folder, to which other programs may add."""
        names = self._files([*SETTINGS, *WEIGHTS * weights])
        items = {name: [ReceiptEntry.measure(self.path / name, ())] for name in names}
        return Receipt(items, commit=self.commit)

    @cached_property
    def config(self) -> Mapping[str, Any]:
        return self._json("config.json", dict)

    @property
    def is_timm(self) -> bool:
        return "architecture" in self.config and "model_type" not in self.config

    @property
    def is_sentence_transformer(self) -> bool:
        return self.has("modules.json")

    @property
    def takes_images(self) -> bool:
        return self.is_timm or bool(self._files(["*preprocessor_config.json", "processor_*.json"]))

    @property
    def takes_text(self) -> bool:
        return bool(self._files(["*tokenizer*.json", "*vocab*", "*.model", "*.spm"]))

    def require_inputs(self, images: bool) -> None:
        """Raise unless the model takes `images`, or else text."""
        if not (self.takes_images if images else self.takes_text):
            wanted, needed = ("images", "image processor") if images else ("text", "tokenizer")
            raise FedpipeError(
                f"{self.name} takes no {wanted}, which this dataset holds: it has no {needed}. "
                f"Choose a model for {wanted}; or save the {needed} into your model's folder."
            )

    def has(self, file: str) -> bool:
        return (self.path / file).is_file()

    def check_settings(self, weights: bool) -> None:
        """Raise unless the small files describe a model, or a tokenizer, that needs no code."""
        if weights and not (self.config or self.is_sentence_transformer):
            remedy = (
                "It is an adapter: name its base model, or merge the two with peft."
                if self.has("adapter_config.json")
                else "Name a model of transformers, sentence-transformers or timm."
            )
            raise FedpipeError(f"{self.name} has no config.json. {remedy}")
        if not weights and not self.takes_text:
            raise FedpipeError(f"{self.name} has no tokenizer. Name a model of text.")
        if code := (weights and self._model_code()) or self._tokenizer_code():
            raise FedpipeError(f"{self.name} {_NO_REMOTE_CODE.format(code)}")

    def check_weights(self) -> None:
        modules = self._json("modules.json", list)
        layers = [m["path"] for m in modules if m["type"].endswith((".Dense", ".LayerNorm"))]
        if not self._files(WEIGHTS) or not all(self.has(f"{p}/model.safetensors") for p in layers):
            raise FedpipeError(
                f"the weights of {self.name} are not in safetensors, and other formats can run "
                "code when opened. Name a revision that has model.safetensors, as "
                "org/name@refs/pr/1; or, if you trust the model, load it with its library, save it "
                "to a folder as safetensors, and name that folder."
            )

    def loading(self, what: str) -> AbstractContextManager[None]:
        remedy = f"Check that it is such a model, and that its files in {self.path} are whole."
        return explain_library_errors(f"load {self.name} as {what}", remedy)

    def _model_code(self) -> str | None:
        """Return what shows that the model needs code from its repository, or None."""
        for module in self._json("modules.json", list):
            if not str(module["type"]).startswith("sentence_transformers."):
                return module["type"]
        for key in "attn_implementation", "_attn_implementation":
            if "/" in str(self.config.get(key)):  # a kernel on the Hub
                return self.config[key]
        # Many models keep their `auto_map` after transformers has taken their code in.
        if self.config.get("auto_map"):
            transformers = library("transformers")
            is_known = self.config.get("model_type") in transformers.CONFIG_MAPPING
            # A model may borrow a known `model_type`, and would load with the wrong layers.
            classes = self.config.get("architectures") or ()
            if not is_known or not all(hasattr(transformers, name) for name in classes):
                return "`auto_map` in config.json"
        return None

    def _tokenizer_code(self) -> str | None:
        config = self._json("tokenizer_config.json", dict)
        name = str(config.get("tokenizer_class"))
        if config.get("auto_map") and not hasattr(library("transformers"), name):
            return "`auto_map` in tokenizer_config.json"
        return None

    def _json(self, file: str, kind: type) -> Any:
        if not isinstance(value := read_json(self.path / file) if self.has(file) else kind(), kind):
            raise FedpipeError(f"{self.path / file} is damaged. Fetch or save the model again.")
        return value

    def _files(self, patterns: Sequence[str]) -> list[str]:
        def matches(name: str, any_of: Sequence[str]) -> bool:
            return any(fnmatchcase(name, pattern) for pattern in any_of)

        names = (name for name, _ in walk(self.path))
        return sorted(name for name in names if matches(name, patterns) > matches(name, UNUSED))
