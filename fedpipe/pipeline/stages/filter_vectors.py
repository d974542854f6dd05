"""The vector filtering stage: keep the vocabulary's rows of a GloVe, word2vec or fastText file."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Annotated
from urllib.parse import urlsplit

from fedpipe.options import Keys, Option, Options
from fedpipe.pipeline.checked_config import SourceFiles
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.origin import Origin
from fedpipe.pipeline.stages.base import Plan, Stage
from fedpipe.pipeline.stages.convert import source_info
from fedpipe.pipeline.stages.download import CHECKSUMS, LOCATION
from fedpipe.pipeline.stages.rereading import READING, read_otherwise
from fedpipe.sources.download.receipt import Receipt
from fedpipe.text.embed import known_in_lower_case
from fedpipe.text.files import VectorsFile, read_vocabs, write_vectors
from fedpipe.text.vectors import choose_member, read_vectors

_VECTOR_FILE = Annotated[
    dict,
    Keys(
        "VectorFile",
        {
            "source": Option(LOCATION, "A GloVe, word2vec or fastText text file.", required=True),
            "member": Option(str, "Which file to read, where an archive holds several."),
            "sha256": CHECKSUMS,
        },
    ),
]
_OPTIONS: Options = {
    "vectors": Option(
        _VECTOR_FILE | Annotated[str, "a catalog name, a path, or none"],
        "Frozen word vectors. With none, the model learns its embedding.",
    )
}


def plan_filter_vectors(plan: Plan) -> Iterator[Job]:
    for dataset in plan.datasets:
        if dataset.vectors:
            vocab = plan.job_for(f"{dataset.name}/text/vocab.h5")
            source = plan.job_for(f"{dataset.name}/sources/vectors.json")
            params = {**vocab.params, "vectors": _portable_name(dataset.vectors)}
            yield plan.new_job(STAGE, dataset, params, vocab=vocab.output, source=source.output)


def filter_vectors(job: Job) -> None:
    receipt = Receipt.read(job.inputs["source"])
    paths = [path for paths in receipt.paths.values() for path in paths]
    member = choose_member(paths, job.params["vectors"].get("member"))
    words = _words(job)
    found = read_vectors(member, list(dict.fromkeys([*words, *map(str.lower, words)])))
    row_of = {word: row for row, word in enumerate(found.words)}
    row_of |= {word: row_of[word.lower()] for word in known_in_lower_case(words, row_of)}
    kept = [word for word in words if word in row_of]
    vectors = replace(found, words=kept, table=found.table[[row_of[word] for word in kept]])
    info = source_info(receipt) | {"rows_read": vectors.rows_read}
    write_vectors(job.output, vectors, params=job.params, info=info)


def _words(job: Job) -> list[str]:
    return list({word: None for vocab in read_vocabs(job.inputs["vocab"]) for word in vocab.itos})


def _lacks_capitals(job: Job, origin: Origin) -> str | None:
    """Reading gigabytes of vectors again is worth it only if they may be uncased."""
    if origin.info.get("reading") == READING:
        return None
    capitalised = {word for word in _words(job) if word != word.lower()}
    if 2 * len(capitalised.difference(VectorsFile(job.output).words)) <= len(capitalised):
        return None
    return read_otherwise(filter_vectors, job, origin)


def _portable_name(vectors: SourceFiles) -> dict[str, str | None]:
    """Name the vectors without a folder or host, so that the params are the same on any machine."""
    if vectors.locations is None:
        return {"name": vectors.name, "member": vectors.member}
    ((location,),) = vectors.locations.values()
    return {"source": PurePosixPath(urlsplit(location).path).name, "member": vectors.member}


STAGE = Stage(
    "filter_vectors",
    output="{dataset}/text/vectors.h5",
    log="{dataset}/logs/filter_vectors.log",
    plan=plan_filter_vectors,
    run=filter_vectors,
    outdated=_lacks_capitals,
    options=_OPTIONS,
    text_only=True,
)
