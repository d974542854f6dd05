"""The first stage of an encoder: read a source, and cut its distinct inputs into batches."""

import io
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.pipeline.job import Job, Params
from fedpipe.pipeline.stages.base import Plan, Stage
from fedpipe.pipeline.stages.convert import assemble_parts, read_source, source_info, source_params
from fedpipe.pipeline.stages.rereading import read_otherwise
from fedpipe.pipeline.stages.tokenize import user_code_hash
from fedpipe.pretrained.encoders.base import Encoder
from fedpipe.pretrained.encoders.inputs import write_inputs
from fedpipe.pretrained.folder import ModelFolder
from fedpipe.pretrained.names import is_pretrained
from fedpipe.pretrained.written_texts import as_bytes, text_blocks
from fedpipe.sources.assemble import Assembled
from fedpipe.sources.download.named_files import record_named_files
from fedpipe.sources.download.receipt import Receipt
from fedpipe.sources.formats import FORMATS
from fedpipe.sources.raw import Rows
from fedpipe.sources.recorded import recording_warnings
from fedpipe.store.ragged import Ragged
from fedpipe.text.drop_rows import RowFilter, filter_rows, length_rules
from fedpipe.text.user_tokenizer import word_tokenizer

_KEYS = "encoder", "tokenizer", "min_length", "max_length"


def plan_batch_inputs(plan: Plan) -> Iterator[Job]:
    for dataset in plan.on_route("encoder"):
        params = source_params(dataset) | {key: dataset.options[key] for key in _KEYS}
        params |= user_code_hash(dataset, "tokenizer")
        inputs = {"source": plan.job_for(f"{dataset.name}/sources/data.json").output}
        if is_pretrained(params["encoder"]):
            inputs["encoder"] = plan.job_for(f"{dataset.name}/sources/encoder.json").output
        job = plan.new_job(STAGE, dataset, params, **inputs)
        yield replace(job, context=dataset.options["resources"])


def batch_inputs(job: Job) -> None:
    params, receipt = job.params, Receipt.read(job.inputs["source"])
    is_text = FORMATS[params["format"]].is_text(params)
    measure = _measuring_encoder(job) if is_text else None
    info = source_info(receipt)
    with recording_warnings(info):
        raw = read_source(receipt, params)
        raw.blocks = (rows for block in raw.blocks for rows in _undecoded(block))
        data = assemble_parts(raw, receipt, params, job.scratch, as_bytes)
        info |= record_named_files(job.output, raw.named_files)
        if params["min_length"] or params["max_length"]:
            data = _filter_by_words(
                data, params["tokenizer"] or raw.tokenizer, params, info, job.scratch
            )
        write_inputs(
            job.output, data, measure, params=params, info=info | {"dropped": data.dropped}
        )


def _measuring_encoder(job: Job) -> Encoder:
    import torch

    from fedpipe.pretrained.encoders.libraries import load_encoder
    from fedpipe.pretrained.encoders.user import UserEncoder

    if "encoder" not in job.inputs:
        return UserEncoder(job.params["encoder"], list)  # which is not called
    folder = ModelFolder.from_receipt(Receipt.read(job.inputs["encoder"]))
    return load_encoder(folder, False, torch.device("cpu"), "fp32", threads=1)


def _undecoded(block: Rows) -> Iterator[Rows]:
    """Yield rows with their image files' bytes as a text field, singly as those are large."""
    if block.features is not None:
        raise FedpipeError(
            "`encoder` takes texts or images, and these rows are numbers. Remove it."
        )
    if block.files is None:
        yield block
    for row, file in enumerate(block.files or ()):
        with io.BytesIO(file) if isinstance(file, bytes) else file.open() as stream:
            contents: Any = [stream.read()]
        yield replace(block.take([row]), images=None, files=None, texts=(contents,))


def _filter_by_words(
    data: Assembled, name: str, params: Params, info: dict[str, Any], scratch: Path
) -> Assembled:
    """Leave out the rows that `min_length` and `max_length` leave out of the dataset's base."""

    def in_words(rule: RowFilter, field: int, texts: Ragged) -> np.ndarray:
        sizes = [len(words) for block in text_blocks(texts) for words in tokenizer(block)]
        return rule(field, Ragged.from_sizes(texts.values, sizes))

    rules = length_rules(params["min_length"], params["max_length"])
    with word_tokenizer(name, info) as tokenizer:
        rules = {reason: partial(in_words, rule) for reason, rule in rules.items()}
        parts, filtered = filter_rows(data.parts, rules, scratch)
    return replace(data, parts=parts, dropped=data.dropped | filtered)


STAGE = Stage(
    "batch_inputs",
    output="{dataset}/encoder/inputs.h5",
    log="{dataset}/logs/batch_inputs.log",
    plan=plan_batch_inputs,
    run=batch_inputs,
    outdated=partial(read_otherwise, batch_inputs),
)
