"""The embedding stage: write the texts as vocabulary ids, with any table of vectors, to data.h5."""

from collections import Counter
from collections.abc import Iterator

from fedpipe.pipeline.job import Job, Params
from fedpipe.pipeline.stages.base import Plan, Stage
from fedpipe.pipeline.stages.build_vocab import sentence_marks, word_counts
from fedpipe.pipeline.stages.rereading import READING, read_otherwise
from fedpipe.sources.formats import FORMATS
from fedpipe.sources.recorded import recording_warnings
from fedpipe.store.data import Framing, write_data
from fedpipe.text.drop_rows import filter_rows, unknown_rules
from fedpipe.text.embed import (
    check_coverage,
    coverage,
    known_in_lower_case,
    missing_words,
    with_vectors,
)
from fedpipe.text.encode import Recoder
from fedpipe.text.files import TokensFile, VectorsFile, read_vocabs
from fedpipe.text.options import EMBED_OPTIONS
from fedpipe.text.vocab import UNK, Vocab


def plan_embed(plan: Plan) -> Iterator[Job]:
    for dataset in plan.on_route("words"):
        vocab = plan.job_for(f"{dataset.name}/text/vocab.h5")
        inputs = {"tokens": vocab.inputs["tokens"], "vocab": vocab.output}
        params = {**vocab.params, "vectors": None}
        if dataset.vectors:
            vectors = plan.job_for(f"{dataset.name}/text/vectors.h5")
            inputs["vectors"], params["vectors"] = vectors.output, vectors.params["vectors"]
        yield plan.new_job(STAGE, dataset, params | dataset.values(EMBED_OPTIONS), **inputs)


def embed(job: Job) -> None:
    params, tokens = job.params, TokensFile(job.inputs["tokens"])
    info, vocabs = dict(tokens.info), read_vocabs(job.inputs["vocab"])
    frozen = params["has_vectors"] or vocabs[0].vectors is not None
    framing = Framing(sentence_marks(params, frozen), params["fixed_length"])
    default = "unk" if params["characters"] else "drop"
    keep_unknown = not frozen or (params["unknown_words"] or default) == "unk"
    if params["has_vectors"]:
        vectors = VectorsFile(job.inputs["vectors"])
        needs_unk = keep_unknown or framing.marks == "none"
        vocabs = [_with_vectors(vocab, vectors, params, needs_unk) for vocab in vocabs]
        info["sources"] = info["sources"] + vectors.info["sources"]

    words = tokens.words
    if frozen and not params["has_vectors"]:  # those of a `vocab_file`
        lowered = set(known_in_lower_case(words, {word for one in vocabs for word in one.itos}))
        words = [word.lower() if word in lowered else word for word in words]
    counts = word_counts(tokens.parts.values(), words, separate=len(vocabs) == 2)
    missing = sum(map(missing_words, counts, vocabs), Counter[str]())
    info |= {"coverage": coverage(sum(counts[1:], counts[0]), missing), "reading": READING}
    if frozen and (
        (params["min_freq"] == 1 and not params["max_size"]) or not info["coverage"]["tokens"]
    ):
        is_meant = bool(params["unknown_words"] or params["max_unknown"] is not None)
        with recording_warnings(info):
            check_coverage(info["coverage"], missing, info["tokenizer"], is_meant)

    recode = Recoder(
        words,
        [vocabs[0], vocabs[-1]][: len(tokens.parts["train"].text)],
        framing,
        keep_unknown=keep_unknown,
        cut_front=params["cut"] == "front",
        keep_spellings=params["characters"],
    )
    rules = unknown_rules(recode.is_unknown, params["max_unknown"])
    parts, filtered = filter_rows(tokens.parts, rules, job.scratch)
    parts = {name: recode(part, job.scratch) for name, part in parts.items()}
    info["dropped"] = info["dropped"] | filtered
    info |= {"texts_without_words": recode.empty_texts, "texts_cut": recode.truncated_texts}
    write_data(
        job.output,
        parts,
        tokens.classes,
        user_names=tokens.user_names,
        vocabularies=vocabs,
        task=FORMATS[params["format"]].task,
        framing=framing,
        speaker_names=tokens.speaker_names,
        spellings=recode.spellings,
        row_attributes=tokens.row_attributes,
        params=params,
        info=info,
    )


def _with_vectors(vocab: Vocab, vectors: VectorsFile, params: Params, needs_unk: bool) -> Vocab:
    """Keep the words that have a vector or that the config names, and attach the vectors."""
    named = {*(params["specials"] or ()), *(params["extra_words"] or ())}
    kept = {*vectors.words, *vocab.specials} - (set() if needs_unk else {UNK}) | named
    words = [word for word in vocab.itos if params["vocab_file"] or word in kept]
    return with_vectors(vocab, words, vectors.words, vectors.table)


STAGE = Stage(
    "embed",
    output="{dataset}/data.h5",
    log="{dataset}/logs/embed.log",
    plan=plan_embed,
    run=embed,
    outdated=lambda job, at: read_otherwise(embed, job, at) if job.params["vocab_file"] else None,
    options=EMBED_OPTIONS,
    text_only=True,
)
