"""What each artifact records about how it was built.

Snakemake goes by file times and by its metadata in `.snakemake/`. A copy, a checkout or a clean-up
loses both, and then it serves an old result or rebuilds a good one. So every artifact stores its
own params, its stage's version and the digests of its inputs.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedpipe.options import Options
from fedpipe.pipeline.job import Job, Params
from fedpipe.sources.download.receipt import Receipt
from fedpipe.store.artifact import Artifact
from fedpipe.store.digest import json_digest
from fedpipe.store.manifest import read_manifest
from fedpipe.store.run import RunFolder
from fedpipe.store.sealed_json import SEARCH, TUNING, read_sealed, tuning_kind
from fedpipe.store.split import SplitFile
from fedpipe.user_code.modules import CodeHashes
from fedpipe.user_code.recording import merge_hashes


@dataclass(frozen=True)
class Origin:
    params: Params
    digest: str  # of the contents, for the jobs that read them
    code: CodeHashes = field(default_factory=dict)  # the user's files that ran
    info: Mapping[str, Any] = field(default_factory=dict)  # for `Stage.outdated`


def read_origin(path: Path) -> Origin:
    """Read an HDF5 file, the manifest, a receipt, a record of tuning or a run's `done`.

    Raises FedpipeError if the artifact is damaged.
    """
    if path.name == "done":
        return _of_run(RunFolder(path.parent))
    if path.suffix == ".h5":
        artifact = Artifact(path)
        return Origin(
            artifact.params, artifact.digest, artifact.info.get("code", {}), artifact.info
        )
    if path.name == "manifest.json":
        manifest = read_manifest(path)
        return Origin(manifest["params"], manifest["digest"])
    if path.name.endswith(TUNING):
        return _of_tuning(path)
    receipt = Receipt.read(path)
    return Origin(receipt.params, json_digest(receipt.summary()))


def _of_run(run: RunFolder) -> Origin:
    # Late, as the jobs before training would spend a sixth of their time on these imports.
    from fedpipe.training.runtime import staleness, upgrade

    job, record = run.verified()
    params = upgrade.upgraded(
        job["params"], lambda: upgrade.has_equal_sizes(SplitFile(run.split_path))
    )
    # Not the whole record, of which a large sweep would keep thousands in memory.
    changed = staleness.changed_built_ins(run, record, lambda: SplitFile(run.split_path))
    return Origin(params, json_digest(job["files"]), record.get("code", {}), {"changed": changed})


def chosen_run(choice: Path) -> RunFolder:
    return RunFolder(choice.parents[4] / read_sealed(choice, "choice")["outcome"]["run"])


def _of_tuning(path: Path) -> Origin:
    """A search or a choice is as current as the runs behind it."""
    from fedpipe.training.runtime.staleness import changed_part

    stored, code, changed = read_sealed(path, tuning_kind(path)), list[CodeHashes](), None
    if path.name.endswith(SEARCH):
        for record in stored["made_by"]:
            code.append(record["code"])
            changed = changed or changed_part(record)
    elif not (folder := path.parents[4] / stored["outcome"]["run"]).exists():
        changed = "its run is gone"
    else:
        run = _of_run(RunFolder(folder))
        is_another = run.digest != stored["outcome"]["run_digest"]
        code, changed = [run.code], "its run changed" if is_another else run.info["changed"]
    return Origin(stored["params"], stored["digest"], merge_hashes(*code), {"changed": changed})


def stored_params(
    job: Job, version: int, read: Callable[[Path], Origin] = read_origin
) -> dict[str, Any]:
    """Return the job's params, with its stage's `version` and a digest of what the job reads."""
    # The input `file` is the user's and no artifact. Its hash is in the params already.
    left_out = {"file", *job.temporary}
    digests = {name: read(path).digest for name, path in job.inputs.items() if name not in left_out}
    return {**job.params, "built_from": {"version": version, "inputs": json_digest(digests)}}


def first_difference(stored: Params, wanted: Params, declared: Sequence[Options]) -> str | None:
    """Return a key whose value differs, or None.

    A key that an older release did not store counts as equal while it has its `declared` default.
    """
    if stored == wanted:
        return None
    for key, value in json.loads(json.dumps(wanted)).items():
        if key in stored:
            accepted = [stored[key]]
        else:
            accepted = [options[key].default for options in declared if key in options] or [None]
        if value not in accepted:
            return key
    return next((key for key in stored if key not in wanted and stored[key] is not None), None)
