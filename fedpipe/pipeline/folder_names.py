"""Where each artifact lives, and the canonical names of settings and runs."""

import hashlib
import json
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from fedpipe.pipeline.job import Job

_RUN = "{setting}/{run}/seed-{seed}"

# Below the results folder, by stage. The braces are also the workflow's wildcards.
OUTPUTS = {
    "download": "{dataset}/sources/{role}.json",
    "convert": "{dataset}/data.h5",
    "tokenize": "{dataset}/text/tokens.h5",
    "build_vocab": "{dataset}/text/vocab.h5",
    "filter_vectors": "{dataset}/text/vectors.h5",
    "embed": "{dataset}/data.h5",
    "split": "{dataset}/splits/{setting}/seed-{seed}.h5",
    # Not model.pt: Snakemake deletes a job's outputs before the job starts, and when it fails.
    "train": f"{{dataset}}/runs/{_RUN}/done",
    "manifest": "manifest.json",
    "report": "report/index.html",
}
TABLES = ("summary.csv", "tables.md", "tables.tex")  # beside the report
LOGS = {stage: f"{{dataset}}/logs/{stage}.log" for stage in OUTPUTS} | {
    "download": "{dataset}/logs/download-{role}.log",
    "split": "{dataset}/logs/splits/{setting}/seed-{seed}.log",
    "train": f"{{dataset}}/logs/runs/{_RUN}.log",
    "manifest": "report/logs/manifest.log",
    "report": "report/logs/report.log",
}
BATCHES = {
    stage: f"{{dataset}}/logs/batches/{stage}-{{batch}}.json" for stage in ("split", "train")
}
STALE = "stale"  # beside a dataset's runs
RESERVED_NAMES = ("report", "manifest.json")

_LONGEST = 80
_HASHED, _ROUNDS = re.compile(r"_[0-9a-f]{8}$"), re.compile(r"_rounds-\d+")


def names_in(stage: str, output: Path) -> tuple[Path, dict[str, str]]:
    """The results folder that a stage's output lies in, and the values of its wildcards."""
    depth = OUTPUTS[stage].count("/")
    found = _pattern(stage).fullmatch("/".join(output.parts[-depth - 1 :]))
    assert found, output
    return output.parents[depth], found.groupdict()


@cache
def _pattern(stage: str) -> re.Pattern[str]:
    return re.compile(re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", OUTPUTS[stage]))


def log_of(job: Job) -> Path:
    results, names = names_in(job.stage, job.output)
    return results / LOGS[job.stage].format(**names)


def may_differ_in_rounds_alone(one: str, other: str) -> bool:
    """Judges two runs by their folders' names, so that only a few need be opened."""
    if not (_HASHED.search(one) or _HASHED.search(other)):
        return _ROUNDS.sub("", one) == _ROUNDS.sub("", other)
    # Such a name may be cut anywhere, so only its part before the rounds can tell.
    heads = [_HASHED.sub("", name).partition("_r")[0].rstrip("_") for name in (one, other)]
    return max(heads, key=len).startswith(min(heads, key=len))


def folder_name(lead: str, settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> str:
    """A name such as `dirichlet_alpha-0.5_clients-8`, led by the value of the key `lead`.

    Keys at their default are left out, so a name survives a release that adds a key.
    """
    chosen = {
        key: value
        for key, value in sorted(settings.items())
        if key not in (lead, "seed") and value not in (None, defaults[key])
    }
    head = settings[lead]
    # `heterogeneity` names a partition and its key: say it once, and with its value even at 0.
    chosen.pop(head, None)
    pieces = [head if settings.get(head) is None else _piece(head, settings[head])]
    name = "_".join(pieces + [_piece(key, value) for key, value in chosen.items()])

    safe = re.sub(r"[^a-z0-9_.+-]+", "-", name.lower())
    has_free_text = any(isinstance(v, Mapping) or "_" in _spell(v) for v in chosen.values())
    if safe == name and len(name) <= _LONGEST and not has_free_text:
        return name
    exact = json.dumps([name, chosen], sort_keys=True)
    return f"{safe[: _LONGEST - 9].rstrip('_.+-')}_{hashlib.sha256(exact.encode()).hexdigest()[:8]}"


def _piece(key: str, value: Any) -> str:
    word = key.replace("_", "-")
    return word if value is True else f"{word}-{_spell(value)}"


def _spell(value: Any) -> str:
    if isinstance(value, Mapping):
        return "+".join(f"{key}-{_spell(value[key])}" for key in sorted(value))
    if isinstance(value, list | tuple):
        return "+".join(map(_spell, value))
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value).lower() if isinstance(value, bool) else str(value)
