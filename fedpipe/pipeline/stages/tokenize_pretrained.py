"""The stage of a pretrained tokenizer: write a source's texts, as that model's ids, to data.h5."""

import logging
from collections.abc import Iterator
from functools import partial

from fedpipe.pipeline.job import Job
from fedpipe.pipeline.stages.base import Plan, Stage
from fedpipe.pipeline.stages.convert import assemble_parts, read_source, source_info, source_params
from fedpipe.pipeline.stages.rereading import read_otherwise
from fedpipe.pretrained.folder import ModelFolder
from fedpipe.pretrained.token_parts import CHAT_SPEAKERS, tokenize_part
from fedpipe.pretrained.tokenizer import PretrainedTokenizer, warn_of_truncation
from fedpipe.pretrained.written_texts import as_bytes
from fedpipe.sources.download.receipt import Receipt
from fedpipe.sources.formats import FORMATS
from fedpipe.sources.recorded import recording_warnings
from fedpipe.store.data import Framing, write_data
from fedpipe.text.drop_rows import filter_rows, length_rules

_log = logging.getLogger(__name__)

_KEYS = "tokenizer", "min_length", "max_length", "fixed_length", "cut"


def plan_tokenize(plan: Plan) -> Iterator[Job]:
    for dataset in plan.on_route("tokenizer"):
        params = source_params(dataset) | {key: dataset.options[key] for key in _KEYS}
        source, tokenizer = (
            plan.job_for(f"{dataset.name}/sources/{role}.json").output
            for role in ("data", "tokenizer")
        )
        yield plan.new_job(STAGE, dataset, params, source=source, tokenizer=tokenizer)


def tokenize(job: Job) -> None:
    params, task = job.params, FORMATS[job.params["format"]].task
    receipt, model = Receipt.read(job.inputs["source"]), Receipt.read(job.inputs["tokenizer"])
    folder = ModelFolder.from_receipt(model)
    tokenizer = PretrainedTokenizer(folder, params["fixed_length"], params["cut"] == "front")
    info = source_info(receipt) | {"sources": receipt.summary() + model.summary()}
    with recording_warnings(info):
        data = assemble_parts(read_source(receipt, params), receipt, params, job.scratch, as_bytes)
        speakers = data.speaker_names or []
        parts = {
            name: tokenize_part(part, task, tokenizer, speakers, job.scratch)
            for name, part in data.parts.items()
        }
        texts = sum(len(field) for part in parts.values() for field in part.text)
        rules = length_rules(params["min_length"], params["max_length"])
        parts, filtered = filter_rows(parts, rules, job.scratch)
        warn_of_truncation(params["dataset"], tokenizer.truncated_texts, texts, tokenizer.limit)
        if tokenizer.mistyped_pairs:
            _log.warning(
                f"{params['dataset']}: in training, the token type changes after the first "
                f"{tokenizer.inner.sep_token}. For {tokenizer.mistyped_pairs:,} rows, "
                f"{folder.name} would give other types."
            )
    info |= {
        "dropped": data.dropped | filtered,
        "commit": folder.commit,
        "texts_cut": tokenizer.truncated_texts,
        "texts_without_words": tokenizer.empty_texts,
    }
    write_data(
        job.output,
        parts,
        data.classes,
        user_names=data.user_names,
        vocab=tokenizer.vocabulary(),
        tokenizer=tokenizer.info,
        task=task,
        framing=Framing(fixed_length=params["fixed_length"]),
        speaker_names=CHAT_SPEAKERS if speakers else None,
        row_attributes=data.attributes,
        params=params,
        info=info,
    )


STAGE = Stage(
    "tokenize_pretrained",
    output="{dataset}/data.h5",
    log="{dataset}/logs/tokenize_pretrained.log",
    plan=plan_tokenize,
    run=tokenize,
    outdated=partial(read_otherwise, tokenize),
)
