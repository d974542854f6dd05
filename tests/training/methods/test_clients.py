"""Each client's scores and model, and the clients that never train."""

import csv

import numpy as np
import pytest
import torch

import fedpipe
from fedpipe.training import Part, build_model, load_personal_model
from fedpipe.training.runtime.checkpoint import read_checkpoint
from tests.tiny import tiny_split
from tests.training.methods.plain import Net, assert_close, hits
from tests.training.support import feature_split, read_record, train


def test_without_personal_parameters_the_servers_model_is_scored(fed, tmp_path):
    line = train(fed, tmp_path).metrics[-1]
    assert line["personal_accuracy"] == pytest.approx(line["test_accuracy"])
    assert line["val_personal_accuracy"] == pytest.approx(line["val_accuracy"])
    assert line["personal_accuracy_worst_tenth"] == line["client_accuracy_worst_tenth"]
    assert "unseen_accuracy" not in line and "personalised" not in read_record(tmp_path)
    assert not (tmp_path / "personal.pt").exists()


def test_unseen_clients_never_train_and_are_scored_apart(fed, tmp_path):
    trained = set()

    class Watching(Part):
        def on_start(self, round, stack):
            trained.update(stack.clients.tolist())

    flags = {"algorithm": "scaffold", "init_corrections": True, "personal": "head"}
    result = train(fed, tmp_path, unseen_clients=0.3, parts=[Watching], **flags)
    rows = list(csv.DictReader((tmp_path / "clients.csv").read_text().splitlines()))
    unseen = [int(row["client"]) for row in rows if row["unseen"] == "1"]
    assert len(unseen) == 2 and trained == set(range(7)) - set(unseen)

    gather, line = fed.gatherer("test"), result.metrics[-1]
    own = (
        np.array([hits(result.personal_model(i), gather, fed.split.test[i]) for i in range(7)]) / 20
    )
    assert [float(row["personal_accuracy"]) for row in rows] == own.tolist()
    assert line["unseen_accuracy"] == pytest.approx(own[unseen].mean())
    assert line["personal_accuracy"] == pytest.approx(own[sorted(trained)].mean())
    assert line["personal_accuracy_worst_tenth"] == own[sorted(trained)].min()
    # Nor do their rows enter the scales of the inputs.
    seen_rows = fed.split.train.take(sorted(trained)).values
    torch.testing.assert_close(result.model[0].mean, fed.gatherer("train")(seen_rows)[0].mean(0))


def test_personal_models_and_scores_load_from_the_folder(fed, tmp_path):
    flags = {"algorithm": "fedper", "attack": "label_flip", "attackers": 2, "model": "mlp"}
    result, again = (train(fed, tmp_path, **flags) for _ in range(2))
    assert again.clients == result.clients and len(result.clients) == 7
    attackers = [row["client"] for row in result.clients if row["attacker"]]
    assert attackers == read_record(tmp_path)["attacking_clients"] and len(attackers) == 2
    for client in (0, 5):
        loaded = load_personal_model(tmp_path, build_model(fed.spec, "mlp"), client)
        assert_close(loaded, result.personal_model(client), 0)
        assert_close(again.personal_model(client), loaded, 0)
        assert not torch.equal(loaded[-1].weight, result.model[-1].weight)
    assert torch.load(tmp_path / "personal.pt")["tensors"].keys() == {"5.weight", "5.bias"}

    (tmp_path / "model.pt").unlink(), (tmp_path / "clients.csv").unlink()
    assert train(fed, tmp_path, **flags).clients == result.clients


def test_only_clients_that_trained_take_memory(tmp_path):
    rows = np.random.RandomState(0).normal(size=(20_000, 6))
    split = feature_split(tmp_path, rows, np.arange(20_000) % 3, [2] * 10_000)
    train(split, tmp_path / "run", model=Net(), algorithm="fedper", clients_per_round=5)
    tensors = read_checkpoint(tmp_path / "run")[0].tensors
    assert tensors["memory of personal/values"].shape == (10, 18)


@pytest.mark.parametrize("kind, model", [("images", "lenet"), ("ids", "bow"), ("pairs", "birnn")])
@pytest.mark.parametrize("algorithm", ["fedrep", "moon", "fedsam"])
def test_engines_agree_on_images_and_text(tiny, kind, model, algorithm):
    arguments = None if model == "lenet" else {"hidden": 3}
    flags = {"model": model, "model_args": arguments, "algorithm": algorithm, "rounds": 1}
    one, other = (train(tiny(kind), engine=engine, **flags) for engine in ("sequential", "stacked"))
    assert_close(one.personal_model(1), other.personal_model(1), 1e-4)


def test_clients_without_rows_get_the_servers_model(tmp_path):
    fed = fedpipe.load(tiny_split(tmp_path, "features", (20, 0, 30)))
    result = train(fed, algorithm="ditto", finetune_epochs=1)
    assert result.clients[1]["personal_accuracy"] == result.clients[1]["test_accuracy"]
