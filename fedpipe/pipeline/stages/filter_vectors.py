"""The vector filtering stage: keep the vocabulary's rows of a GloVe, word2vec or fastText file."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from fedpipe.options import Either, Option, Options, Section, Text
from fedpipe.pipeline.job import Job
from fedpipe.pipeline.stages.base import Plan, Stage
from fedpipe.pipeline.stages.download import CHECKSUMS, LOCATION, SourceFiles
from fedpipe.sources.download.receipt import Receipt
from fedpipe.text.files import read_vocabs, write_vectors
from fedpipe.text.vectors import choose_member, read_vectors

_VECTOR_FILE = Section(
    {
        "source": Option(LOCATION, "A GloVe, word2vec or fastText text file.", required=True),
        "member": Option(Text(), "Which file to read, where an archive holds several."),
        "sha256": CHECKSUMS,
    }
)
_OPTIONS: Options = {
    "vectors": Option(
        Either(_VECTOR_FILE, Text("a catalog name, a path, or none")),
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
    words = {word: None for vocab in read_vocabs(job.inputs["vocab"]) for word in vocab.itos}
    vectors = read_vectors(member, list(words))
    info = {"sources": receipt.summary(), "rows_read": vectors.rows_read}
    write_vectors(job.output, vectors, params=job.params, info=info)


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
    options=_OPTIONS,
    text_only=True,
)
