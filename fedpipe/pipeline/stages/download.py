"""The download stage: fetch or find the files of a dataset, its word vectors and its models.

The output is a receipt that lists those files, so that Snakemake never deletes a source file.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain, product
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from fedpipe.errors import FedpipeError
from fedpipe.options import Option
from fedpipe.pipeline.checked_config import Config, DatasetConfig
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.origin import Origin
from fedpipe.pipeline.stages.base import Plan, Stage
from fedpipe.pipeline.stages.rereading import chosen_otherwise
from fedpipe.pretrained.fetch import fetch_model
from fedpipe.pretrained.names import is_pretrained, receipt_role
from fedpipe.sources.download.receipt import Receipt
from fedpipe.sources.download.urls import public_name
from fedpipe.sources.hub_location import on_hub

_Sha256 = Annotated[
    str,
    Field(pattern="^[0-9a-fA-F]{64}$"),
    BeforeValidator(lambda value: str(value).strip().lower()),
    "a SHA-256 checksum of 64 hexadecimal digits",
]
LOCATION = Annotated[str, "a file, archive, folder, URL or hf://datasets/org/name"]
CHECKSUMS = Option(list[_Sha256], "Checksums. Each file of `source` must have one of them.")


def plan_download(plan: Plan) -> Iterator[Job]:
    config = plan.config
    context = {
        "downloads": str(config.downloads),
        "mirrors": list(map(public_name, config.mirrors)),
        "offline": config.offline,
    }
    for dataset in plan.datasets:
        for role, files in (("data", dataset.source), ("vectors", dataset.vectors)):
            if files:
                output = STAGE.path(plan.results, dataset=dataset.name, role=role)
                source = _renamed(files.locations, public_name)
                params: dict[str, Any] = {"name": files.name, "source": source}
                params["sha256"] = [*files.sha256]
                if role == "data" and on_hub(files.locations):
                    params |= {"subset": files.subset, "wanted": _wanted_from_hub(dataset)}
                places = chain(config.mirrors, *(files.locations or {}).values())
                secrets = {name: url for url in places if (name := public_name(url)) != url}
                yield Job(STAGE.name, output, params, context=context, secrets=secrets)
        for key in ("encoder", "tokenizer"):
            if is_pretrained(name := dataset.options[key]):
                output = STAGE.path(plan.results, dataset=dataset.name, role=key)
                wanted = {"model": name, "weights": key == "encoder"}
                yield Job(STAGE.name, output, wanted, context=context)
    for name, model in _fine_tuned(config):
        output = model_receipt(plan.results, name, model)
        yield Job(STAGE.name, output, {"model": model, "weights": True}, context=context)


def _renamed(
    locations: Mapping[str, list[str]] | None, rename: Callable[[str], str]
) -> dict[str, list[str]] | None:
    return {part: list(map(rename, locations[part])) for part in locations} if locations else None


def _wanted_from_hub(dataset: DatasetConfig) -> str:
    if dataset.format != "table":
        return "files"
    return "images" if dataset.options.get("image") else "tables"


def model_receipt(results: Path, dataset: str, model: str) -> Path:
    return STAGE.path(results, dataset=dataset, role=receipt_role(model))


def _fine_tuned(config: Config) -> Iterator[tuple[str, str]]:
    """Yield each dataset's name with each pretrained model that is trained on it."""
    for experiment in config.experiments:
        models = sorted(filter(is_pretrained, {run["model"] for run in experiment.runs}))
        for typed, model in product(experiment.datasets, models):
            dataset = config.datasets[typed]
            if dataset.route == "words":
                raise FedpipeError(
                    f"{model} needs the ids of its own tokenizer, and {dataset.name} has others. "
                    f"Train on a variant, {{base: {dataset.name}, tokenizer: {model}}}."
                )
            yield dataset.name, model


def download(job: Job) -> None:
    from fedpipe.sources.download.fetch import fetch  # planning needs no HTTP library

    if "model" in job.params:
        weights = job.params["weights"]
        folder = fetch_model(job.params["model"], weights=weights, offline=job.context["offline"])
        return folder.receipt(weights).write(job.output, job.params)

    def real(name: str) -> str:
        return job.secrets.get(name, name)

    receipt = fetch(
        job.params["name"],
        _renamed(job.params["source"], real),
        job.params["sha256"],
        downloads=Path(job.context["downloads"]),
        mirrors=list(map(real, job.context["mirrors"])),
        offline=job.context["offline"],
        subset=job.params.get("subset"),
        wanted=job.params.get("wanted", "files"),
    )
    receipt.write(job.output, job.params)


def _files_changed(job: Job, _: Origin) -> str | None:
    if (receipt := Receipt.read(job.output)).changed():
        return "its files changed"
    return "its splits have other files" if chosen_otherwise(receipt) else None


STAGE = Stage(
    "download",
    output="{dataset}/sources/{role}.json",
    log="{dataset}/logs/download-{role}.log",
    plan=plan_download,
    run=download,
    outdated=_files_changed,
)
