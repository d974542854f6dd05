"""The tokenize stage: cut a source's texts into words, and number every word that occurs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from fedpipe.errors import error_context
from fedpipe.pipeline.checked_config import DatasetConfig
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.stages.base import Plan, Stage
from fedpipe.pipeline.stages.convert import assemble_parts, read_source, source_info, source_params
from fedpipe.pipeline.stages.rereading import read_otherwise
from fedpipe.sources.download.receipt import Receipt
from fedpipe.sources.names import Numbering
from fedpipe.sources.recorded import recording_warnings
from fedpipe.text.drop_rows import filter_rows, length_rules
from fedpipe.text.encode import encode_texts
from fedpipe.text.files import write_tokens
from fedpipe.text.options import TOKENIZE_OPTIONS
from fedpipe.text.user_tokenizer import word_tokenizer
from fedpipe.user_code.modules import module_sha256


def plan_tokenize(plan: Plan) -> Iterator[Job]:
    for dataset in plan.on_route("words"):
        params = source_params(dataset) | dataset.values(TOKENIZE_OPTIONS)
        params |= user_code_hash(dataset, "tokenizer")
        source = plan.job_for(f"{dataset.name}/sources/data.json").output
        yield plan.new_job(STAGE, dataset, params, source=source)


def user_code_hash(dataset: DatasetConfig, key: str) -> dict[str, Any]:
    """Return the param with the hash of the module that `key` names, if it names the user's."""
    if ":" not in (name := dataset.options[key] or ""):
        return {}
    with error_context(f"datasets: {dataset.name}: `{key}`"):
        return {f"{key}_sha256": module_sha256(name)}


def tokenize(job: Job) -> None:
    params, receipt = job.params, Receipt.read(job.inputs["source"])
    info = source_info(receipt)
    with recording_warnings(info):
        raw = read_source(receipt, params)
    name, words = params["tokenizer"] or raw.tokenizer, Numbering()
    encode = partial(encode_texts, words=words, lowercase=params["lowercase"])
    rules = length_rules(params["min_length"], params["max_length"])
    info["tokenizer"] = name
    with recording_warnings(info), word_tokenizer(name, info) as tokenizer:
        encode = partial(encode, tokenizer=tokenizer)
        data = assemble_parts(raw, receipt, params, job.scratch, encode)
        parts, filtered = filter_rows(data.parts, rules, job.scratch)
    info["dropped"] = data.dropped | filtered
    write_tokens(job.output, replace(data, parts=parts), words.names(), params=params, info=info)


STAGE = Stage(
    "tokenize",
    output="{dataset}/text/tokens.h5",
    log="{dataset}/logs/tokenize.log",
    plan=plan_tokenize,
    run=tokenize,
    outdated=partial(read_otherwise, tokenize),
    options=TOKENIZE_OPTIONS,
    text_only=True,
)
