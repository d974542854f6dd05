"""The split stage: divide a dataset's rows among clients, for one setting and seed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.partition.label_changes import noisy_labels
from fedpipe.partition.listing import read_listing
from fedpipe.partition.settings import OPTIONS, applies
from fedpipe.partition.split import OVERLAPS_VALIDATION, make_split
from fedpipe.partition.statistics import mean_hellinger, rotation_skew
from fedpipe.partition.strata import LABEL, find_strata
from fedpipe.pipeline.folder_names import default_values, folder_name
from fedpipe.pipeline.job import Job, Params
from fedpipe.pipeline.origin import Origin
from fedpipe.pipeline.stages.base import Plan, Stage
from fedpipe.sources.windows import stored_overlap
from fedpipe.store.data import DataFile
from fedpipe.store.digest import file_sha256
from fedpipe.store.split import FeatureNoise, Rotation, SplitFile, write_split


def plan_split(plan: Plan) -> Iterator[Job]:
    for experiment in plan.config.experiments:
        for name in experiment.datasets:
            for settings in experiment.splits:
                yield split_job(plan.results, plan.config.datasets[name].name, settings)


def split_job(results: Path, dataset: str, settings: Params) -> Job:
    """Return the job that splits `dataset`. `settings` has a value for every key of a split."""
    inputs = {"data": results / dataset / "data.h5"}
    params = {"dataset": dataset, **settings}
    if settings.get("file"):
        inputs["file"] = Path(settings["file"]).expanduser()
        if not inputs["file"].is_file():
            raise FedpipeError(f"`file`: there is no file {inputs['file'].absolute()}.")
        params |= {"file": inputs["file"].name, "file_sha256": file_sha256(inputs["file"])}
        # The contents name the split: files of one name in two folders are two splits.
        settings = {**settings, "file": f"{inputs['file'].stem}-{params['file_sha256'][:8]}"}
    setting = folder_name("partition", settings, default_values(OPTIONS))
    output = STAGE.path(results, dataset=dataset, setting=setting, seed=settings["seed"])
    return Job(STAGE.name, output, params, inputs)


def other_settings(settings: Params) -> list[str]:
    """Return the folders that may hold the same split, with `val_by` spelt out or left unset."""
    variants = (None, "users", "rows") if applies("val_by", settings) else ()
    defaults = default_values(OPTIONS) if variants else {}
    return [folder_name("partition", {**settings, "val_by": by}, defaults) for by in variants]


@contextmanager
def _open_data(jobs: Sequence[Job]) -> Iterator[dict[str, Any]]:
    data = DataFile(jobs[0].inputs["data"])
    yield {"data": data, "open": lambda _: data}


def build_split(job: Job) -> None:
    data, settings = job.context.get("data") or DataFile(job.inputs["data"]), job.params
    sigma = settings["feature_noise"]
    if sigma and data.modality == "text":
        raise FedpipeError(
            f"`feature_noise` is added to images or numeric features, and {settings['dataset']} "
            "is text. Remove the key from this experiment."
        )
    degrees, groups = settings.get("rotation"), settings.get("rotation_groups")
    rotation = Rotation(degrees, groups) if degrees else None
    if rotation and data.modality != "images":
        raise FedpipeError(
            f"`rotation` turns images, and {settings['dataset']} holds {data.modality}. Remove the "
            "key from this experiment."
        )
    for key in filter(settings.get, ("label_noise", "long_tail")):
        if data.task != "classification" or len(data.classes) < 2:
            raise FedpipeError(
                f"`{key}` needs rows that each have one of several classes, and "
                f"{settings['dataset']} has none. Remove the key from this experiment."
            )
    listing = None
    if "file" in job.inputs:
        rows, test_rows = len(data.parts["train"]), len(data.parts["test"])
        listing = read_listing(job.inputs["file"], rows, test_rows)
    strata = find_strata(data, skew_by := settings.get("skew_by", LABEL))
    overlap = stored_overlap(data) if settings["val_ratio"] else 0
    split = make_split(data.parts, settings, listing, strata, overlap)
    if skew_by != LABEL and data.classes:
        usual = find_strata(data)
        labels = usual.rows["train"] if usual else data.parts["train"].labels
        split.info["skew"]["label_hellinger"] = mean_hellinger(labels, split.train)
    if groups and groups > len(split.train):
        raise FedpipeError(
            f"`rotation_groups` is {groups}, and there are {len(split.train)} clients. Lower it."
        )
    if rotation:
        split.info["skew"] |= rotation_skew(rotation.angles(len(split.train)))
    noisy = None
    if settings.get("label_noise"):
        noisy = noisy_labels(data.parts["train"].labels, len(data.classes), split.train, settings)
    write_split(
        job.output,
        train=split.train,
        test=split.test,
        val=split.val,
        val_part=split.val_part,
        data_digest=data.digest,
        params=settings,
        info=split.info,
        noise=FeatureNoise(sigma, settings["seed"]) if sigma else None,
        rotation=rotation,
        strata=strata,
        server=split.server,
        label_noise=noisy,
    )


def _validates_on_strangers(job: Job, origin: Origin) -> str | None:
    """Splits of fedpipe 0.1 held out whole users by default, and have no `val_by` in `info`."""
    if "val_by" in origin.info or job.params.get("val_by") or not job.params["val_ratio"]:
        return None
    if origin.info.get("test_sets") != "by user" or "file" in job.inputs:
        return None
    is_held_out = SplitFile(job.output).val_part == "train"
    return "`val_by` now holds out rows, as its test set does" if is_held_out else None


def _validates_on_training_text(job: Job, origin: Origin) -> str | None:
    """Splits of fedpipe 0.1 held out random rows, even of overlapping windows."""
    by_users = "users" in (origin.info.get("val_by"), job.params.get("val_by"))
    if by_users or not job.params["val_ratio"] or OVERLAPS_VALIDATION in origin.info["dropped"]:
        return None
    leaks = _has_windows(job.inputs["data"], origin.params["built_from"]["inputs"])
    return "its validation rows overlap training rows" if leaks else None


@cache
def _has_windows(path: Path, version: str) -> bool:
    """Cached, as a sweep has thousands of splits of one `version` of a dataset."""
    data = DataFile(path)
    return "val" not in data.parts and stored_overlap(data) > 0


STAGE = Stage(
    "split",
    output="{dataset}/splits/{setting}/seed-{seed}.h5",
    log="{dataset}/logs/splits/{setting}/seed-{seed}.log",
    plan=plan_split,
    run=build_split,
    outdated=lambda *made: _validates_on_strangers(*made) or _validates_on_training_text(*made),
    batch_setup=_open_data,
)
