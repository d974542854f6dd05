"""A model's name: its id on the Hub, with or without a revision, or its folder."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, TypeGuard

from pydantic import BeforeValidator, Field

from fedpipe.store.digest import json_digest

_URL = re.compile(r"^(https?://)?(www\.)?(huggingface\.co|hf\.co)/|^hf[-_]hub:", re.IGNORECASE)
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[^@\s]+)?", re.ASCII)


def parse_model_name(value: Any) -> str:
    """Return a name that has a slash, which tells it from a built-in's and an import path."""
    if not isinstance(value, str | os.PathLike):
        raise ValueError(value)
    name, was_url = _URL.subn("", str(value).strip())
    if was_url:
        name = name.replace("/tree/", "@", 1).rstrip("/").removesuffix("@main")
    if "/" not in name and Path(name, "config.json").is_file():
        name = f"./{name}"
    if "/" not in name or ":" in name or "\0" in name:
        raise ValueError(value)
    trimmed = name.rstrip("/")
    return trimmed if "/" in trimmed else f"./{trimmed}"


ModelName = Annotated[
    str,
    Field(json_schema_extra={"pattern": "/"}),
    BeforeValidator(parse_model_name),
    "a pretrained model, as org/name, org/name@revision or its folder",
]


def is_pretrained(name: object) -> TypeGuard[str]:
    """Return whether a parsed `model`, `tokenizer` or `encoder` names a pretrained model."""
    return isinstance(name, str) and "/" in name


def local_folder(name: str) -> Path | None:
    """Return the folder that `name` means, or None for a model on the Hub."""
    path = Path(name).expanduser()
    return path if path.is_dir() or not _HUB_ID.fullmatch(name) else None


def receipt_role(name: str) -> str:
    """Return the name of the receipt, in a dataset's `sources/`, of a model that is fine-tuned."""
    words = re.sub(r"[^a-z0-9.]+", "-", name.rpartition("/")[2].lower())[:60]
    return f"model-{words}-{json_digest(name)[:8]}"
