"""The jobs that a config asks for."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from fedpipe.errors import FedpipeError, error_context
from fedpipe.options import Options
from fedpipe.partition import settings as partition
from fedpipe.pipeline.config.check import Config
from fedpipe.pipeline.config.datasets import Dataset, SourceFiles
from fedpipe.pipeline.config.experiments import Settings
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.layout import OUTPUTS, folder_name
from fedpipe.sources.assemble import HOLDOUT_OPTIONS
from fedpipe.sources.formats import FORMATS
from fedpipe.store.artifact import Artifact
from fedpipe.store.digest import file_sha256
from fedpipe.text.options import EMBED_OPTIONS, TOKENIZE_OPTIONS, VOCAB_OPTIONS
from fedpipe.training import settings as training
from fedpipe.user_code.modules import module_sha256

AFTER_SPLITS = ("train", "manifest", "report")
# Flags that leave no trace in a run's results. Raising one must resume the run, not begin another.
_NO_IDENTITY = ("checkpoint_every", "timeout")


def plan_jobs(config: Config) -> dict[Path, Job]:
    """Every job by its output, each after those that it reads. Equal combinations merge."""
    jobs: list[Job] = []
    for experiment in config.experiments:
        runs = [_run(settings, experiment.resources) for settings in experiment.runs]
        for dataset in (config.datasets[name] for name in experiment.datasets):
            jobs += _dataset_jobs(config, dataset)
            for settings in experiment.splits:
                split = split_job(config.results, dataset.name, settings)
                jobs += [split, *(_run_job(config.results, split, *run) for run in runs)]
    planned: dict[Path, Job] = {}
    for job in jobs:
        if job.stage == "train" and job.output in planned:
            job = replace(job, context=_largest(job.context, planned[job.output].context))
        planned[job.output] = job

    listed = {output.relative_to(config.results).as_posix(): output for output in sorted(planned)}
    manifest = Job("manifest", config.results / OUTPUTS["manifest"], {}, listed)
    report = Job("report", config.results / OUTPUTS["report"], {}, {"manifest": manifest.output})
    return planned | {job.output: job for job in (manifest, report)}


def _output(results: Path, stage: str, **names: object) -> Path:
    return results / OUTPUTS[stage].format(**names)


def _defaults(options: Options) -> Settings:
    return {key: option.default for key, option in options.items()}


def _dataset_jobs(config: Config, dataset: Dataset) -> list[Job]:
    jobs = []

    def add(stage: str, params: Mapping[str, Any], **inputs: Path) -> Path:
        output = _output(config.results, stage, dataset=dataset.name)
        jobs.append(Job(stage, output, params, inputs))
        return output

    def download(role: str, source: SourceFiles) -> Path:
        output = _output(config.results, "download", dataset=dataset.name, role=role)
        params = {"name": source.name, "source": source.locations, "sha256": list(source.sha256)}
        places = {"downloads": str(config.downloads), "mirrors": config.mirrors}
        jobs.append(Job("download", output, params, context=places | {"offline": config.offline}))
        return output

    def keys(*tables: Mapping[str, object]) -> dict[str, Any]:
        return {key: dataset.options[key] for table in tables for key in table}

    files = download("data", dataset.source)
    params: Settings = {"dataset": dataset.name, "base": dataset.base, "format": dataset.format}
    params = params | keys(FORMATS[dataset.format].options, HOLDOUT_OPTIONS)
    if not dataset.is_text:
        add("convert", params, source=files)
        return jobs

    # A stage's params stop at the keys it depends on, so a change builds no more than it must.
    params = params | keys(TOKENIZE_OPTIONS)
    if ":" in (tokenizer := dataset.options["tokenizer"] or ""):
        with error_context(f"datasets: {dataset.name}: `tokenizer`"):
            params["tokenizer_sha256"] = module_sha256(tokenizer)
    inputs = {"tokens": add("tokenize", params, source=files)}
    has_vectors = dataset.vectors is not None
    params = params | keys(VOCAB_OPTIONS) | {"has_vectors": has_vectors}
    saved = {}
    if dataset.options["vocab_file"]:
        saved["file"] = Path(dataset.options["vocab_file"]).expanduser()
        with error_context(f"datasets: {dataset.name}: `vocab_file`"):
            params["vocab_file"] = Artifact(saved["file"]).digest  # the same in any folder
    inputs["vocab"] = add("build_vocab", params, **inputs, **saved)
    params = params | {"vectors": dataset.vectors and _portable(dataset.vectors)}
    if dataset.vectors:
        files = download("vectors", dataset.vectors)
        inputs["vectors"] = add("filter_vectors", params, vocab=inputs["vocab"], source=files)
    add("embed", params | keys(EMBED_OPTIONS), **inputs)
    return jobs


def _portable(vectors: SourceFiles) -> dict[str, str | None]:
    """What names the vectors in any folder, on any machine."""
    if vectors.locations is None:
        return {"name": vectors.name, "member": vectors.member}
    ((location,),) = vectors.locations.values()
    return {"source": PurePosixPath(urlsplit(location).path).name, "member": vectors.member}


def split_job(results: Path, dataset: str, settings: Settings) -> Job:
    inputs = {"data": _output(results, "convert", dataset=dataset)}
    params = {"dataset": dataset, **settings}
    if settings.get("file"):
        inputs["file"] = Path(settings["file"]).expanduser()
        if not inputs["file"].is_file():
            raise FedpipeError(f"`file`: there is no file {inputs['file'].absolute()}.")
        params |= {"file": inputs["file"].name, "file_sha256": file_sha256(inputs["file"])}
        # The contents name the split: files of one name in two folders are two splits.
        settings = settings | {"file": f"{inputs['file'].stem}-{params['file_sha256'][:8]}"}
    setting = folder_name("partition", settings, _defaults(partition.OPTIONS))
    output = _output(results, "split", dataset=dataset, setting=setting, seed=settings["seed"])
    return Job("split", output, params, inputs)


def _run(settings: Settings, resources: Settings) -> tuple[str, Settings, Settings]:
    """The name, params and context that a run has on any split."""
    params = {key: value for key, value in settings.items() if key not in _NO_IDENTITY}
    # Some defaults depend on other flags.
    usual = training.resolve_settings({"server_opt": settings["server_opt"]})
    implied = {key: usual[key] for key in ("local_epochs", "server_lr")}
    name = folder_name("algorithm", params, _defaults(training.OPTIONS) | implied)
    context = resources | {key: settings[key] for key in _NO_IDENTITY}
    return name, params | named_files(params), context


def named_files(params: Mapping[str, Any]) -> Settings:
    """The hash of each file that a run's settings name. Empty if all its parts are built in."""
    hashes = {}
    for key in ("model", "loss", "algorithm"):
        # Finding one of torch's own modules could import torch, in every build and cluster job.
        if ":" in (code := params[key] or "") and not code.startswith("torch."):
            with error_context(f"train: `{key}`"):
                hashes[f"{key}_sha256"] = module_sha256(code)
    return hashes


def _run_job(results: Path, split: Job, name: str, params: Settings, context: Settings) -> Job:
    dataset, seed, setting = split.params["dataset"], split.params["seed"], split.output.parent.name
    output = _output(results, "train", dataset=dataset, setting=setting, run=name, seed=seed)
    return Job("train", output, params, {"split": split.output}, context)


def _largest(one: Mapping[str, Any], other: Mapping[str, Any]) -> Settings:
    """A run that two experiments name gets the most that either gives, whichever comes first."""
    given = {key: {one[key], other[key]} - {None} for key in one}
    most = {key: max(values, default=None) for key, values in given.items()}
    return most | {"processes": most["gpus"] or most["processes"]}  # each needs a GPU of its own
