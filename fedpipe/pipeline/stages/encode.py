"""The encode stage: run a frozen encoder on one shard of a dataset's batches."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field
from tqdm import tqdm

from fedpipe.options import Count, Keys, Option, Options, parse_options
from fedpipe.pipeline import logs
from fedpipe.pipeline.gpus import devices, visible_gpus
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.stages.base import Plan, Stage
from fedpipe.pipeline.stages.tokenize import user_code_hash
from fedpipe.pretrained.encoders.base import Encoder
from fedpipe.pretrained.encoders.inputs import InputsFile
from fedpipe.pretrained.encoders.shards import ShardFile, encode_shard
from fedpipe.pretrained.folder import ModelFolder
from fedpipe.pretrained.names import ModelName
from fedpipe.sources.download.receipt import Receipt
from fedpipe.store.artifact import write_artifact
from fedpipe.text.options import FunctionName
from fedpipe.user_code.recording import user_function

if TYPE_CHECKING:
    import torch

_log = logging.getLogger(__name__)

RESOURCE_OPTIONS: Options = {
    "gpus": Option(Annotated[int, Field(ge=0, le=1)], "GPUs. Default: one, if the host has any."),
    "threads": Option(Count, "CPU cores. Default: the build's, or on a cluster 1."),
    "mem_mb": Option(Count, "Memory in MB.", 4000),
    "runtime": Option(Count, "Minutes to ask of a cluster.", 240),
}
ENCODER_OPTIONS: Options = {
    "encoder": Option(
        FunctionName | ModelName,
        "A frozen model that turns each text or image into features; your own function takes a "
        "list of texts or of Pillow's images, and returns a vector for each.",
    ),
    "encoder_precision": Option(Literal["fp32", "bf16"], "What the encoder computes in.", "fp32"),
    "encoder_shards": Option(
        Annotated[int, Field(ge=1, le=10_000)], "How many jobs encode. It changes no bit.", 1
    ),
    "resources": Option(
        Annotated[dict, Keys("EncoderResources", RESOURCE_OPTIONS)],
        "What each shard needs.",
        parse_options(RESOURCE_OPTIONS, {}),
    ),
}


def plan_encode(plan: Plan) -> Iterator[Job]:
    for dataset in plan.on_route("encoder"):
        batched = plan.job_for(f"{dataset.name}/encoder/inputs.h5")
        params = {**batched.params, "encoder_precision": dataset.options["encoder_precision"]}
        params |= user_code_hash(dataset, "encoder")
        inputs = {**batched.inputs, "source": batched.output}
        context = dataset.options["resources"] | {"processes": 1, "runs_per_gpu": 1}
        for shard in range(shards := dataset.options["encoder_shards"]):
            name = f"{shard + 1}-of-{shards}"
            output = STAGE.path(plan.results, dataset=dataset.name, shard=name)
            yield Job(STAGE.name, output, params | {"shard": [shard, shards]}, inputs, context)


def encode(job: Job) -> None:
    inputs, info = InputsFile(job.inputs["source"]), dict[str, Any]()
    with (
        _device(job) as device,
        _encoder(job, inputs.holds_images, device, info) as encoder,
        _progress(f"{job.params['dataset']}, {job.output.stem}") as on_progress,
    ):
        _log.info("encoding on %s", device)
        shard, shards = job.params["shard"]
        entries = encode_shard(inputs, encoder, shard, shards, job.scratch, on_progress)
    write_artifact(job.output, ShardFile.KIND, entries, params=job.params, info=info)


@contextmanager
def _device(job: Job) -> Iterator["torch.device"]:
    """Reserve a GPU if there is one, and make it the current one for a user's function too."""
    import torch

    from fedpipe.training.executor.device import gpu_backend_flags

    with ExitStack() as held:
        wanted = "auto" if job.context["gpus"] or torch.cuda.is_available() else "cpu"
        _, gpus = held.enter_context(devices(wanted, job.context))
        if not gpus:
            yield torch.device("cpu")
            return
        device = torch.device("cuda", visible_gpus().index(gpus[0]))
        held.enter_context(torch.cuda.device(device))
        # cuDNN would otherwise use TF32, and choose its algorithms by timing them.
        held.enter_context(gpu_backend_flags("fp32", deterministic=True))
        yield device


@contextmanager
def _encoder(
    job: Job, images: bool, device: "torch.device", info: dict[str, Any]
) -> Iterator[Encoder]:
    import torch

    from fedpipe.pretrained.encoders.libraries import load_encoder
    from fedpipe.pretrained.encoders.user import UserEncoder

    name, precision = job.params["encoder"], job.params["encoder_precision"]
    if "encoder" in job.inputs:
        folder = ModelFolder.from_receipt(Receipt.read(job.inputs["encoder"]))
        threads = min(job.context["threads"] or torch.get_num_threads(), os.cpu_count() or 1)
        yield load_encoder(folder, images, device, precision, threads)
        return
    in_bf16 = torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")
    with user_function("encoder", name, info) as function, in_bf16:
        yield UserEncoder(name, function)


@contextmanager
def _progress(name: str) -> Iterator[Callable[[float], None]]:
    """Yield a function of the share that is done, which moves a bar and writes to the job's log."""

    def on_progress(share: float) -> None:
        if (percent := int(100 * share)) > bar.n:
            bar.update(percent - bar.n)
            _log.info("%s%d%%", logs.DONE, percent)

    layout, pause = "{l_bar}{bar}| {elapsed}<{remaining}", 0.1 if sys.stderr.isatty() else 30
    with tqdm(total=100, desc=name, bar_format=layout, mininterval=pause) as bar:
        yield on_progress


STAGE = Stage(
    "encode",
    output="{dataset}/encoder/shard-{shard}.h5",
    log="{dataset}/logs/encode-{shard}.log",
    plan=plan_encode,
    run=encode,
    options=ENCODER_OPTIONS,
)
