"""The vocabulary stage: count the tokenized words, choose which to keep, and give each an id."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from fedpipe.errors import FedpipeError, error_context
from fedpipe.pipeline.job import Job, Params
from fedpipe.pipeline.stages.base import Plan, Stage
from fedpipe.sources.formats import FORMATS
from fedpipe.store.artifact import Artifact
from fedpipe.store.data import Marks, Part
from fedpipe.text.embed import with_words
from fedpipe.text.encode import count_words
from fedpipe.text.files import TokensFile, read_vocabs, write_vocabs
from fedpipe.text.options import VOCAB_OPTIONS
from fedpipe.text.vocab import MARKS, PAD, UNK, Vocab


def plan_build_vocab(plan: Plan) -> Iterator[Job]:
    for dataset in plan.on_route("words"):
        tokens = plan.job_for(f"{dataset.name}/text/tokens.h5")
        # Only this stage's keys and the earlier ones', so a later key rebuilds no vocabulary.
        params = {**tokens.params, **dataset.values(VOCAB_OPTIONS)}
        params["has_vectors"] = dataset.vectors is not None
        inputs = {"tokens": tokens.output}
        if params["vocab_file"]:
            inputs["file"] = Path(params["vocab_file"]).expanduser()
            with error_context(f"datasets: {dataset.name}: `vocab_file`"):
                params["vocab_file"] = Artifact(inputs["file"]).digest  # the same in any folder
        yield plan.new_job(STAGE, dataset, params, **inputs)


def build_vocab(job: Job) -> None:
    params, tokens = job.params, TokensFile(job.inputs["tokens"])
    saved = _saved_vocabs(job.inputs["file"]) if "file" in job.inputs else []
    frozen = params["has_vectors"] or any(vocab.vectors is not None for vocab in saved)
    specials = [PAD, UNK, *MARKS[sentence_marks(params, frozen)], *(params["specials"] or ())]
    by_default = len(saved) == 2 if saved else FORMATS[params["format"]].task == "translation"
    separate = params["vocabulary"] == "separate" if params["vocabulary"] else by_default
    if separate and len(tokens.parts["train"].text) == 1:
        if params["vocabulary"]:
            raise FedpipeError("`vocabulary: separate` needs two text fields. Remove the key.")
        separate = False

    vocabs = []
    # Frozen vectors leak nothing about val and test. A vocabulary for learnt embeddings would.
    parts = tokens.parts.values() if frozen else [tokens.parts["train"]]
    for field, counts in enumerate(word_counts(parts, tokens.words, separate)):
        if saved:
            loaded = saved[min(field, len(saved) - 1)]
            marked = dict.fromkeys([*loaded.specials, *specials])
            vocab = Vocab(loaded.itos, counts, marked, loaded.vectors)
        else:
            vocab = Vocab.from_counts(counts, params["min_freq"], params["max_size"], specials)
        vocabs.append(with_words(vocab, [*specials, *(params["extra_words"] or ())]))
    write_vocabs(job.output, vocabs, params=params)


def sentence_marks(params: Params, frozen: bool) -> Marks:
    """Return which of <s> and </s> frame each text. `frozen` says that vectors are pretrained."""
    return params["marks"] or FORMATS[params["format"]].marks or ("both" if frozen else "none")


def word_counts(parts: Iterable[Part], words: Sequence[str], separate: bool) -> list[Counter[str]]:
    """Count the words for each vocabulary: one for each text field if `separate`, else one."""
    fields = [part.text for part in parts]
    groups = zip(*fields, strict=True) if separate else [sum(fields, ())]
    return [count_words(group, words) for group in groups]


def _saved_vocabs(path: Path) -> list[Vocab]:
    """Read the vocabularies of the user's `vocab_file`."""
    with error_context("`vocab_file`"):
        vocabs = read_vocabs(path)
        if any(vocab.itos[:1] != [PAD] for vocab in vocabs):
            raise FedpipeError(
                f"id 0 is padding, so the first word in {path} must be {PAD}. Build the "
                f"vocabulary with specials=[{PAD!r}, {UNK!r}]."
            )
    return vocabs


STAGE = Stage(
    "build_vocab",
    output="{dataset}/text/vocab.h5",
    log="{dataset}/logs/build_vocab.log",
    plan=plan_build_vocab,
    run=build_vocab,
    options=VOCAB_OPTIONS,
    text_only=True,
)
