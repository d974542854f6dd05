"""The last stage of an encoder: write the shards' vectors, in the rows' order, to data.h5."""

from collections.abc import Iterator
from dataclasses import replace

from fedpipe.errors import FedpipeError
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.stages.base import Plan, Stage
from fedpipe.pretrained.encoders.inputs import InputsFile
from fedpipe.pretrained.encoders.shards import ShardFile, merge_shards
from fedpipe.sources.download.receipt import Receipt
from fedpipe.store.data import write_data
from fedpipe.store.digest import json_digest
from fedpipe.user_code.recording import edited_files, merge_hashes


def plan_merge(plan: Plan) -> Iterator[Job]:
    for dataset in plan.on_route("encoder"):
        folder = plan.results / dataset.name / "encoder"
        shards = [j for j in plan.jobs.values() if j.stage == "encode"]
        shards = [job for job in shards if job.output.parent == folder]
        params = {key: value for key, value in shards[0].params.items() if key != "shard"}
        outputs = {job.output.stem: job.output for job in shards}
        job = plan.new_job(STAGE, dataset, params, **shards[0].inputs, **outputs)
        yield replace(job, temporary=[*outputs])


def merge(job: Job) -> None:
    inputs = InputsFile(job.inputs["source"])
    shards = [ShardFile(job.inputs[name]) for name in job.temporary]
    info = dict(inputs.info)
    info["code"] = code = merge_hashes(*(file.info.get("code", {}) for file in (inputs, *shards)))
    if edited_files(code):
        raise FedpipeError("your `encoder` was edited while its shards were encoded. Build again.")
    model = [job.params["encoder"], job.params.get("encoder_sha256"), sorted(code.values())]
    if "encoder" in job.inputs:
        receipt = Receipt.read(job.inputs["encoder"])
        info |= {"sources": info["sources"] + receipt.summary(), "commit": receipt.commit}
        model = [(name, entry.sha256) for name, [entry] in sorted(receipt.items.items())]
    parts = merge_shards(inputs, shards, job.scratch)
    write_data(
        job.output,
        parts,
        inputs.classes,
        user_names=inputs.user_names,
        recipe=json_digest([inputs.rows_digest, model, job.params["encoder_precision"]]),
        pairs=inputs.indices("train").shape[1] == 2,
        row_attributes=inputs.row_attributes,
        params=job.params,
        info=info,
    )
    # Also those of a build that was stopped, and that had another number of shards.
    for path in list(inputs.path.parent.glob("shard-*.h5")):
        path.unlink()


STAGE = Stage(
    "merge_shards",
    output="{dataset}/data.h5",
    log="{dataset}/logs/merge_shards.log",
    plan=plan_merge,
    run=merge,
)
