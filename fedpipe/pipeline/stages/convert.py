"""The convert stage: read a source's images or numeric rows, and write them to data.h5.

The tokenize stage reads a source of texts with the same functions.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from fedpipe.pipeline.checked_config import DatasetConfig
from fedpipe.pipeline.job import Job, Params
from fedpipe.pipeline.stages.base import Plan, Stage
from fedpipe.pipeline.stages.rereading import READING, read_otherwise
from fedpipe.sources.assemble import HOLDOUT_OPTIONS, Assembled, Encoder, assemble
from fedpipe.sources.checks import check_data
from fedpipe.sources.download.named_files import record_named_files
from fedpipe.sources.download.receipt import Receipt
from fedpipe.sources.formats import FORMATS
from fedpipe.sources.labels import ROW_OPTIONS
from fedpipe.sources.raw import RawDataset
from fedpipe.sources.recorded import recording_warnings
from fedpipe.store.data import write_data


def plan_convert(plan: Plan) -> Iterator[Job]:
    for dataset in plan.on_route("dense"):
        source = plan.job_for(f"{dataset.name}/sources/data.json").output
        yield plan.new_job(STAGE, dataset, source_params(dataset), source=source)


def convert(job: Job) -> None:
    receipt = Receipt.read(job.inputs["source"])
    info = source_info(receipt)
    with recording_warnings(info):
        raw = read_source(receipt, job.params)
        data = assemble_parts(raw, receipt, job.params, job.scratch)
    info |= record_named_files(job.output, raw.named_files)
    write_data(
        job.output,
        data.parts,
        data.classes,
        user_names=data.user_names,
        pixels=data.pixels,
        row_attributes=data.attributes,
        params=job.params,
        info=info | data.info | {"dropped": data.dropped},
    )


def source_info(receipt: Receipt) -> dict[str, Any]:
    """Return the start of the `info` of an artifact that is read from a source."""
    return {"sources": receipt.summary(), "reading": READING}


def source_params(dataset: DatasetConfig) -> dict[str, Any]:
    """Return the params that decide how the dataset's source is read and divided into parts."""
    names = {"dataset": dataset.name, "base": dataset.base, "format": dataset.format}
    return names | dataset.values(
        {**FORMATS[dataset.format].options, **HOLDOUT_OPTIONS, **ROW_OPTIONS}
    )


def read_source(receipt: Receipt, params: Params) -> RawDataset:
    """Open the downloaded files with the reader of their format."""
    reader = FORMATS[params["format"]]
    return reader.read(receipt.paths, {key: params[key] for key in (*reader.options, *ROW_OPTIONS)})


def assemble_parts(
    raw: RawDataset, receipt: Receipt, params: Params, scratch: Path, encode: Encoder | None = None
) -> Assembled:
    """Collect the rows into train, val and test, holding rows out where a part is missing.

    Every dataset passes through here, and is checked.
    """
    keys = {key: params[key] for key in (*HOLDOUT_OPTIONS, "task", "label_map")}
    data = assemble(raw, scratch, named_parts=receipt.paths, encode=encode, **keys)
    check_data(data, raw, params)
    return data


STAGE = Stage(
    "convert",
    output="{dataset}/data.h5",
    log="{dataset}/logs/convert.log",
    plan=plan_convert,
    run=convert,
    outdated=partial(read_otherwise, convert),
    options=ROW_OPTIONS,
)
