"""The stages from a source's files to data.h5: `convert`, or for text the other four in turn."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fedpipe.errors import FedpipeError, error_context
from fedpipe.pipeline.job import Job
from fedpipe.sources.assemble import HOLDOUT_OPTIONS, Assembled, Encoder, assemble
from fedpipe.sources.download.receipt import Receipt
from fedpipe.sources.formats import FORMATS
from fedpipe.sources.names import Numbering
from fedpipe.sources.raw import RawDataset
from fedpipe.store.data import Framing, Marks, Part, write_data
from fedpipe.text.embed import coverage, missing_words, warn_if_low, with_vectors, with_words
from fedpipe.text.encode import Recoder, count_words, encode_texts
from fedpipe.text.files import (
    TokensFile,
    VectorsFile,
    read_vocabs,
    write_tokens,
    write_vectors,
    write_vocabs,
)
from fedpipe.text.filters import filter_rows, length_rules, unknown_rules
from fedpipe.text.tokenizers import TOKENIZERS
from fedpipe.text.user_tokenizer import user_tokenizer
from fedpipe.text.vectors import choose_member, read_vectors
from fedpipe.text.vocab import MARKS, PAD, UNK, Vocab

Params = Mapping[str, Any]


def convert(job: Job) -> None:
    """Images or features, to data.h5."""
    receipt = Receipt.read(job.inputs["source"])
    with _scratch(job.output) as scratch:
        data = _assemble(_read(receipt, job.params), receipt, job.params, scratch)
    write_data(
        job.output,
        data.parts,
        data.classes,
        user_names=data.user_names,
        pixels=data.pixels,
        params=job.params,
        info={"sources": receipt.summary(), "dropped": data.dropped},
    )


def tokenize(job: Job) -> None:
    """Texts, to ids into the list of all words met."""
    params, receipt = job.params, Receipt.read(job.inputs["source"])
    raw = _read(receipt, params)
    name, words = params["tokenizer"] or raw.tokenizer, Numbering()
    encode = partial(encode_texts, words=words, lowercase=params["lowercase"])
    rules = length_rules(params["min_length"], params["max_length"])
    info: dict[str, Any] = {"sources": receipt.summary(), "tokenizer": name}
    cutting = nullcontext(TOKENIZERS[name]) if name in TOKENIZERS else user_tokenizer(name, info)
    with cutting as tokenizer, _scratch(job.output) as scratch:
        data = _assemble(raw, receipt, params, scratch, partial(encode, tokenizer=tokenizer))
        parts, filtered = filter_rows(data.parts, rules, scratch)
    info["dropped"] = data.dropped | filtered
    write_tokens(job.output, replace(data, parts=parts), words.names(), params=params, info=info)


def build_vocab(job: Job) -> None:
    """Frozen vectors leak nothing, so their vocabulary covers all parts. A learnt one may not."""
    params, tokens = job.params, TokensFile(job.inputs["tokens"])
    saved = _saved_vocabs(job.inputs["file"]) if "file" in job.inputs else []
    frozen = params["has_vectors"] or any(vocab.vectors is not None for vocab in saved)
    specials = [PAD, UNK, *MARKS[_marks(params, frozen)], *(params["specials"] or ())]
    usual = len(saved) == 2 if saved else FORMATS[params["format"]].task == "translation"
    separate = params["vocabulary"] == "separate" if params["vocabulary"] else usual
    if separate and len(tokens.parts["train"].text) == 1:
        if params["vocabulary"]:
            raise FedpipeError("`vocabulary: separate` needs two text fields. Remove the key.")
        separate = False

    vocabs = []
    parts = tokens.parts.values() if frozen else [tokens.parts["train"]]
    for field, counts in enumerate(_counts(parts, tokens.words, separate)):
        if saved:
            given = saved[min(field, len(saved) - 1)]
            marked = dict.fromkeys([*given.specials, *specials])
            vocab = Vocab(given.itos, counts, marked, given.vectors)
        else:
            vocab = Vocab.from_counts(counts, params["min_freq"], params["max_size"], specials)
        vocabs.append(with_words(vocab, [*specials, *(params["extra_words"] or ())]))
    write_vocabs(job.output, vocabs, params=params)


def filter_vectors(job: Job) -> None:
    """The vocabulary's rows of a file of vectors."""
    receipt = Receipt.read(job.inputs["source"])
    paths = [path for paths in receipt.paths.values() for path in paths]
    member = choose_member(paths, job.params["vectors"].get("member"))
    words = {word: None for vocab in read_vocabs(job.inputs["vocab"]) for word in vocab.itos}
    vectors = read_vectors(member, list(words))
    info = {"sources": receipt.summary(), "rows_read": vectors.rows_read}
    write_vectors(job.output, vectors, params=job.params, info=info)


def embed(job: Job) -> None:
    """Tokens, vocabulary and any vectors, to data.h5."""
    params, tokens = job.params, TokensFile(job.inputs["tokens"])
    info, vocabs = dict(tokens.info), read_vocabs(job.inputs["vocab"])
    frozen = params["has_vectors"] or vocabs[0].vectors is not None
    framing = Framing(_marks(params, frozen), params["fixed_length"])
    usual = "unk" if params["characters"] else "drop"
    keep_unknown = not frozen or (params["unknown_words"] or usual) == "unk"
    if params["has_vectors"]:
        vectors = VectorsFile(job.inputs["vectors"])
        needs_unk = keep_unknown or framing.marks == "none"
        vocabs = [_with_vectors(vocab, vectors, params, needs_unk) for vocab in vocabs]
        info["sources"] = info["sources"] + vectors.info["sources"]

    counts = _counts(tokens.parts.values(), tokens.words, separate=len(vocabs) == 2)
    missing = sum(map(missing_words, counts, vocabs), Counter[str]())
    info["coverage"] = coverage(sum(counts[1:], counts[0]), missing)
    if frozen and params["min_freq"] == 1 and not params["max_size"]:
        warn_if_low(params["dataset"], info["coverage"], missing, info["tokenizer"])

    recode = Recoder(
        tokens.words,
        [vocabs[0], vocabs[-1]][: len(tokens.parts["train"].text)],
        framing,
        keep_unknown=keep_unknown,
        cut_front=params["cut"] == "front",
        spell=params["characters"],
    )
    with _scratch(job.output) as scratch:
        rules = unknown_rules(recode.is_unknown, params["max_unknown"])
        parts, filtered = filter_rows(tokens.parts, rules, scratch)
        parts = {name: recode(part, scratch) for name, part in parts.items()}
    info["dropped"] = info["dropped"] | filtered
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
        params=params,
        info=info | {"texts_without_words": recode.wordless, "texts_cut": recode.shortened},
    )


def _marks(params: Params, frozen: bool) -> Marks:
    return params["marks"] or FORMATS[params["format"]].marks or ("both" if frozen else "none")


def _counts(parts: Iterable[Part], words: Sequence[str], separate: bool) -> list[Counter[str]]:
    """For each vocabulary."""
    fields = [part.text for part in parts]
    groups = zip(*fields, strict=True) if separate else [sum(fields, ())]
    return [count_words(group, words) for group in groups]


def _saved_vocabs(path: Path) -> list[Vocab]:
    with error_context("`vocab_file`"):
        vocabs = read_vocabs(path)
        if any(vocab.itos[:1] != [PAD] for vocab in vocabs):
            raise FedpipeError(
                f"id 0 is padding, so the first word in {path} must be {PAD}. Build the "
                f"vocabulary with specials=[{PAD!r}, {UNK!r}]."
            )
    return vocabs


def _with_vectors(vocab: Vocab, vectors: VectorsFile, params: Params, needs_unk: bool) -> Vocab:
    """The words that have a vector, and those that the config asks for by name."""
    named = {*(params["specials"] or ()), *(params["extra_words"] or ())}
    kept = {*vectors.words, *vocab.specials} - (set() if needs_unk else {UNK}) | named
    words = [word for word in vocab.itos if params["vocab_file"] or word in kept]
    return with_vectors(vocab, words, vectors.words, vectors.table)


def _read(receipt: Receipt, params: Params) -> RawDataset:
    reader = FORMATS[params["format"]]
    return reader.read(receipt.paths, {key: params[key] for key in reader.options})


def _assemble(
    raw: RawDataset, receipt: Receipt, params: Params, scratch: Path, encode: Encoder | None = None
) -> Assembled:
    holdout = {key: params[key] for key in HOLDOUT_OPTIONS}
    return assemble(raw, scratch, named_parts=receipt.paths, encode=encode, **holdout)


@contextmanager
def _scratch(output: Path) -> Iterator[Path]:
    """The output's folder, for spools: unlike the system's, it has room for the dataset."""
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        yield output.parent
    except OSError as error:
        raise FedpipeError(
            f"cannot write {output}: {error.strerror or error}. Check the folder's free space "
            "and permissions."
        ) from error
