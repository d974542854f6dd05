"""The digest by which checkpoints, models and frozen weights are recognised."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor


def tensor_digest(tensors: Mapping[str, Any], preface: str = "") -> str:
    """Return the SHA-256 of names, dtypes, shapes and bytes. Non-tensor values are skipped."""
    sha = hashlib.sha256(preface.encode())
    for name, tensor in sorted(tensors.items()):
        if isinstance(tensor, Tensor):
            sha.update(json.dumps([name, str(tensor.dtype), list(tensor.shape)]).encode())
            sha.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return sha.hexdigest()
