"""Encoders and fine-tuning through Snakemake and torchrun."""

import csv
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from sklearn.linear_model import LogisticRegression

import fedpipe
from fedpipe.errors import FedpipeError
from fedpipe.report.verify import verify
from tests.commands import rules_run, run, snakemake
from tests.pretrained.support import build, config, text_table
from tests.samples import ROOT, sample
from tests.training.support import assert_same_run, torchrun, train


@pytest.mark.slow
def test_shards_are_jobs_that_a_finished_build_does_not_need(model, tmp_path):
    Path("own.py").write_text("encode = lambda batch: [[len(t), t.count('1')] for t in batch]")
    base, *_ = text_table(pairs=True)
    wanted = config({"base": "b", "encoder": "own:encode", "encoder_shards": 2}, b=base)
    wanted["datasets"]["ids"] = {"base": "b", "tokenizer": model("bert")}
    wanted["experiments"][0]["train"] = {"algorithm": ["fed3r", "fedavg"], "lr": [0.01, 0.1]}
    lora = {"model": model("bert"), "lora_rank": 2, "rounds": 1}
    wanted["experiments"].append({"dataset": "ids", "clients": 3, "train": lora})
    rules = rules_run(snakemake(tmp_path, wanted))
    assert (rules["encode"], rules["merge_shards"], rules["run_done"]) == (2, 1, 4)
    assert not [*Path("results").rglob("shard*.h5")] and verify(Path("results")).errors == []

    wanted["datasets"]["d"]["encoder_shards"] = 3
    assert rules_run(snakemake(tmp_path, wanted)) == {}
    [adapter] = Path("results").rglob("adapter_model.safetensors")
    adapter.write_bytes(b"damaged")
    assert "adapter_model.safetensors is damaged" in verify(Path("results")).errors[0]


def test_a_model_on_words_is_refused_before_anything_is_built():
    wanted = config(text_table()[0])
    wanted["experiments"][0]["train"] = {"model": "org/name"}
    with pytest.raises(FedpipeError, match="base: d, tokenizer: org/name"):
        fedpipe.build_splits(wanted)


@pytest.mark.slow
def test_two_ranks_give_the_same_adapter(model, tmp_path):
    fed = build(text_table(tokenizer=model("bert"))[0])
    train(fed, "one", model=model("bert"), lora_rank=2, freeze="*lora_A*", deterministic=True)
    flags = f"--model={model('bert')}", "--lora-rank=2", "--freeze=*lora_A*", "--deterministic"
    places = f"--split={fed.split.path}", f"--out={tmp_path}/two"
    status, output = torchrun(2, "train.py", *places, *flags, "--rounds=2", "--batch-size=16")
    assert not status, output
    assert_same_run(Path("two"), Path("one"))
    for file in Path("one/adapter").iterdir():
        assert file.read_bytes() == Path("two/adapter", file.name).read_bytes()


@pytest.mark.slow
@pytest.mark.long
def test_the_closed_form_heads_reach_the_known_scores_on_banking77(real, tmp_path):
    wanted = yaml.safe_load((ROOT / "config/banking77.yaml").read_text())
    real(wanted["datasets"]["banking77-minilm"]["encoder"])
    shutil.copytree(sample("text/banking77"), "banking77")
    wanted["datasets"]["banking77"]["source"] = "banking77"
    wanted["experiments"][0] |= {"seed": 0, "train": {"algorithm": ["fed3r", "fedncm"]}}
    Path("config.yaml").write_text(yaml.safe_dump(wanted))
    output = run([sys.executable, "-m", "fedpipe", "build", "config.yaml", "--cores=2"], tmp_path)
    assert "Encoding: 0 of 1 shards, " in output
    with Path("results/report/summary.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 4
    table = Path("results/report/tables.md").read_text()
    assert table.count("89.16") == table.count("84.94") == 2
    data = fedpipe.load(fedpipe.results()[0]).split.open_data()
    accuracies = [eight_shot_accuracy(data.parts, seed) for seed in range(10)]
    print(f"8 rows for each label: {np.mean(accuracies):.2f} ± {np.std(accuracies, ddof=1):.2f}")
    assert np.mean(accuracies) == pytest.approx(80.04, abs=1)  # as MTEB publishes


def eight_shot_accuracy(parts, seed):
    train, test, rng = parts["train"], parts["test"], np.random.default_rng(seed)
    of_label = (np.flatnonzero(train.labels == label) for label in np.unique(train.labels))
    rows = np.concatenate([rng.choice(own, 8, replace=False) for own in of_label])
    head = LogisticRegression().fit(train.features[rows], train.labels[rows])
    return 100 * head.score(test.features, test.labels)
