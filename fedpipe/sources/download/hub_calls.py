"""Calls huggingface_hub for a model or a dataset, and explains why it could not get one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from fedpipe.errors import FedpipeError

Kind = Literal["model", "dataset"]

_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


def download_snapshot(
    kind: Kind,
    repository: str,
    revision: str | None,
    patterns: Sequence[str],
    offline: bool,
    ignored: Sequence[str] = (),
) -> Path:
    """Get the files that match `patterns`. Their folder in the cache is named after the commit."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    with explain_hub_errors(kind, repository, offline), disable_progress_bars():
        folder = snapshot_download(
            repository,
            repo_type=kind,
            revision=revision,
            allow_patterns=list(patterns),
            ignore_patterns=list(ignored),
            local_files_only=offline,
            library_name="fedpipe",
        )
    return Path(folder)


@contextmanager
def explain_hub_errors(kind: Kind, repository: str, offline: bool) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its HTTP library's errors pass through, and that library varies
        raise FedpipeError(_explanation(error, kind, repository, offline)) from error


def _explanation(error: BaseException, kind: Kind, repository: str, offline: bool) -> str:
    """Return the cause and the remedy, as the end of a sentence about `repository`."""
    from huggingface_hub import constants, errors

    is_model = kind == "model"
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__  # why the library had to look in its cache
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.GatedRepoError):
        page = f"{constants.ENDPOINT}/{'' if is_model else 'datasets/'}{repository}"
        return f"it is gated. Accept its terms at {page}, and then {_LOG_IN}."
    if isinstance(error, errors.RevisionNotFoundError):
        return f"the {kind} has no such revision. After the @, name a branch, a tag or a commit."
    if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
        folder = ", and there is no such folder" if is_model else ""
        return (
            f"the Hub has no such {kind}, or does not let you see it{folder}. Check the spelling. "
            f"For a private {kind}, {_LOG_IN}."
        )
    if offline or constants.HF_HUB_OFFLINE:
        cause = f"`{'offline' if offline else 'HF_HUB_OFFLINE'}` is set"
    elif isinstance(error, OSError) and error.filename:
        return f"{error.strerror}: {error.filename}. Free some space, or move the cache (HF_HOME)."
    else:
        cause = f"the Hub cannot be reached ({status or type(error).__name__})"
    command = f"hf download {repository}{'' if is_model else ' --repo-type dataset'}"
    return (
        f"it is not in the Hub's cache, and {cause}. Build once with a network; or run "
        f"`{command} --local-dir FOLDER` elsewhere, and name a copy of that folder."
    )
