"""An encoder and a LoRA round, on a BERT of MiniLM's size with random weights: no download."""

import statistics
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.gpu.outcomes import CheckContext, NotExercised, require
from benchmarks.gpu.runs import track_graphs
from benchmarks.measure import duration, race
from benchmarks.pretrained import built
from benchmarks.pretrained_baselines import peft_rounds
from fedpipe.training import run
from tests.pretrained import tiny_models

_MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12}
_MINILM |= {"intermediate_size": 1536, "initializer_range": 0.02}
_CLASSES = 4


def _inputs(context: CheckContext, name: str, rows: int) -> tuple[str, dict[str, Any], list[str]]:
    """Return the model's folder, a dataset with lengths like Banking77's, and its texts."""
    if not all(map(find_spec, ("sentence_transformers", "peft"))):
        raise NotExercised("it needs the extra `pretrained`")
    model, rng = context.folder / name / "bert", np.random.default_rng(0)
    torch.manual_seed(0)
    tiny_models.bert(model, limit=128, **_MINILM if context.gpus else {})
    lengths = rng.lognormal(2.4, 0.5, rows).astype(int).clip(1, 100)
    texts = [" ".join(rng.choice(tiny_models.WORDS, length)) for length in lengths]
    source = {"train": model.with_name("train.txt"), "test": model.with_name("test.txt")}
    for path, part in zip(source.values(), (texts, texts[:_CLASSES]), strict=True):
        path.write_text("".join(f"c{n % _CLASSES} {text}\n" for n, text in enumerate(part)))
    return str(model), {"format": "label_lines", "source": source}, texts


def encoding(context: CheckContext) -> str:
    model, dataset, texts = _inputs(context, "encoding", 30_000 if context.gpus else 40)
    from sentence_transformers import SentenceTransformer

    dataset |= {"encoder": model, "resources": {"gpus": min(context.gpus, 1)}}
    found: dict[str, Any] = {}

    def ours() -> None:
        found["ours"] = built(Path(model).parent, dataset).data.parts["train"].features

    def theirs() -> None:
        found["theirs"] = SentenceTransformer(model, device=context.device).encode(texts)

    seconds = race({"ours": ours, "theirs": theirs}, repeats=1)
    gap = float(np.abs(found["ours"] - found["theirs"]).max())
    require(gap < 1e-3, f"the features are {gap:.0e} from the library's")
    return f"features within {gap:.0e}" + _times(context, seconds, "`SentenceTransformer.encode`")


def lora_round(context: CheckContext) -> str:
    clients, steps, batch, rounds = (10, 4, 32, 8) if context.gpus else (2, 2, 4, 2)
    model, dataset, _ = _inputs(context, "lora", 2 * clients * steps * batch)
    fed = built(Path(model).parent, dataset | {"tokenizer": model}, clients)
    flags = {"model": model, "model_args": {"dropout": 0}, "lora_rank": 8, "local_opt": "adamw"}
    flags |= {"lr": 1e-3, "local_steps": steps, "batch_size": batch, "eval_every": 99}
    train = partial(run, fed, rounds=rounds, progress=False, **flags)
    with track_graphs(context) as stats:
        ours = train(device=context.device).metrics
    assert stats.choice
    require(stats.choice.stacked, f"it was not stacked: {stats.choice.why}")
    require(not stats.warnings, " ".join(stats.warnings))
    plain = train(device=context.device, engine="sequential").metrics
    gap = abs(ours[-1]["train_loss"] / plain[-1]["train_loss"] - 1)
    require(gap < 1e-2, f"the engines' losses are {gap:.0e} apart")

    without = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    theirs = peft_rounds(model, fed, 3, steps, batch, context.device, **without)
    seconds = {
        "ours": statistics.median(line["seconds"] for line in ours[rounds // 2 :]),
        "theirs": statistics.median(theirs[1:]),
    }
    found = f"{stats.choice.why}; losses within {gap:.0e} of the sequential engine's"
    return found + _times(context, seconds, "the usual peft loop")


def _times(context: CheckContext, seconds: dict[str, float], baseline: str) -> str:
    ours, theirs = seconds["ours"], seconds["theirs"]
    ratio = f"; {duration(ours)}; {baseline} {duration(theirs)}: {theirs / ours:.3g}×"
    return ratio if context.gpus else ""
