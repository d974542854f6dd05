"""What makes two runs the same run: the params that a run stores, and its folder's name."""

from functools import cache
from itertools import product
from typing import Any

from fedpipe.errors import error_context
from fedpipe.pipeline.folder_names import default_values, folder_name
from fedpipe.pipeline.job import Params
from fedpipe.training.runtime.upgrade import other_spellings
from fedpipe.training.settings.flags import OPTIONS
from fedpipe.training.settings.resolve import default_lr, resolve_settings, with_defaults
from fedpipe.training.settings.slots import users_code
from fedpipe.user_code.modules import module_sha256

# Flags that leave no trace in a run's results. Raising one must resume the run, not begin another.
NOT_IN_IDENTITY = ("checkpoint_every", "timeout", "label", "tensorboard")
# The planner does not know the task, so a run with its task's own loss is filed under this one.
_DEFAULT_LOSS = {"loss": "cross_entropy"}


def params_of(settings: Params) -> dict[str, Any]:
    """Return the params that a run has on any split."""
    params = with_defaults(_in_identity(settings))
    return params | user_code_hashes(params)


def name_of(settings: Params) -> str:
    """Return the name of the run's folder, which leaves out what is unset or at its default."""
    defaults = _defaults(settings["server_opt"], settings["local_opt"])
    return folder_name("algorithm", _in_identity(settings), defaults)


def other_names(settings: Params) -> set[str]:
    """Return the other folders in which the run may lie, as one of its defaults has changed."""
    if not (spellings := other_spellings(settings)):
        return set()
    variants = (dict(zip(spellings, one, strict=True)) for one in product(*spellings.values()))
    return {name_of({**settings, **variant}) for variant in variants}


def _in_identity(settings: Params) -> dict[str, Any]:
    params = {key: value for key, value in settings.items() if key not in NOT_IN_IDENTITY}
    return params if params["loss"] else params | _DEFAULT_LOSS


@cache
def _defaults(server_opt: str, local_opt: str) -> dict[str, Any]:
    """Return the values that a name leaves out. Some depend on other flags."""
    resolved = resolve_settings({"server_opt": server_opt})
    implied = {key: resolved[key] for key in ("local_epochs", "server_lr")}
    # A rate that is given for Adam stays in the name, so that no stored run's folder is renamed.
    implied |= {"lr": usual} if (usual := default_lr("sgd")) == default_lr(local_opt) else {}
    return default_values(OPTIONS) | implied | _DEFAULT_LOSS


def user_code_hashes(params: Params) -> dict[str, Any]:
    """Return the hash of each module that defines the run's own model, loss or other part."""
    hashes = {}
    for key, code in users_code(params).items():
        # Finding one of torch's own modules could import torch, in every build and cluster job.
        if not code.startswith("torch."):
            with error_context(f"train: `{key}`"):
                hashes[f"{key}_sha256"] = module_sha256(code)
    return hashes
