"""Pretrained models on regression and multi-label data."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss

import fedpipe
from fedpipe.store.data import write_data
from tests.partition.support import split_of
from tests.pretrained.support import build, text_table
from tests.pretrained.test_fine_tuning import plain_classifier, with_adapter
from tests.pretrained.test_tokenizers import library
from tests.training.support import train


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_plain_peft_gives_the_reported_loss(model, task):
    dataset, columns, classes = text_table(24, tokenizer=model("bert"))
    data = build(dataset).data
    if task == "regression":
        y, names = 10.0 * classes[:, None], ["a"]
        scale = {"target_scale": json.dumps({"mean": [y.mean()], "std": [y.std()]})}
    else:
        y, names, scale = (classes[:, None] > [0, 1]).astype(np.uint8), ["a", "b"], {}
    parts = {name: replace(part, labels=y) for name, part in data.parts.items()}
    kept = {"vocab": data.vocab, "tokenizer": data.tokenizer, "params": {}, "info": {}}
    write_data(Path("data.h5"), parts, names, task=task, row_attributes=scale, **kept)
    fed = fedpipe.load(split_of(Path(), clients=2).path)
    result = train(fed, "run", model=model("bert"), lora_rank=2, lr=0.1)

    tokenizer = library(model("bert"))
    adapted = with_adapter(plain_classifier(model("bert"), tokenizer, len(names)))
    scores = adapted(**tokenizer(*columns, padding=True, return_tensors="pt")).logits.double()
    if task == "regression":
        expected = mse_loss(scores, torch.tensor((y - y.mean()) / y.std()))
    else:
        expected = 2 * binary_cross_entropy_with_logits(scores, torch.tensor(y).double())
    assert result.metrics[-1]["test_loss"] == pytest.approx(expected.item(), 1e-4)
