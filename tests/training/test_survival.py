"""Survival analysis from a table to its metrics, against a plain loop and against lifelines."""

import h5py
import numpy as np
import pytest
import torch
from lifelines import CoxPHFitter
from lifelines.datasets import load_rossi
from lifelines.utils import concordance_index
from torch import nn

import fedpipe
from fedpipe.errors import FedpipeError
from fedpipe.pipeline.config.check import check_config
from fedpipe.report.citations import citations
from fedpipe.report.inspect import describe
from fedpipe.report.manifest_entries import entry_of
from fedpipe.training.tasks.survival import concordance
from tests.partition.support import build
from tests.sources.building import built, csv_text
from tests.sources.files import npz
from tests.training.support import train

TABLE = {"task": "survival", "label": ["week", "arrest"], "features": "*"}


def rossi(folder, table, **experiment):
    """Return a split of `table`, whose test rows are its training rows."""
    table.to_csv(path := folder / "rossi.csv", index=False)
    dataset = {"format": "table", "source": {"train": str(path), "test": str(path)}, **TABLE}
    return fedpipe.load(build(folder, dataset | {"allow_overlap": True}, **experiment).path)


def test_a_linear_model_on_one_client_reaches_lifelines_coefficients(tmp_path):
    table = load_rossi()
    # lifelines has only Efron's ties, which without ties are Breslow's.
    table["week"] += np.arange(len(table)) / 1024
    theirs = CoxPHFitter().fit(table, "week", "arrest")
    fed = rossi(tmp_path, table, partition="iid", clients=1)
    result = train(fed, batch_size="full", local_steps=50, lr=0.5)
    (scales, layer), last = result.model, result.metrics[-1]
    np.testing.assert_allclose(layer.weight[0].detach() / scales.std, theirs.params_, atol=1e-4)
    assert last["test_cindex"] == pytest.approx(theirs.concordance_index_, abs=1e-4)
    assert -last["test_loss"] * table["arrest"].sum() == pytest.approx(theirs.log_likelihood_)


@pytest.mark.parametrize("engine", ["auto", "sequential"])
def test_clients_with_tied_times_train_as_in_a_plain_loop(tmp_path, engine):
    fed = rossi(tmp_path, table := load_rossi(), heterogeneity=0.5, clients=3)
    times, events = table.pop("week").to_numpy(), table.pop("arrest").to_numpy()
    x, model = table.to_numpy(float), nn.Linear(7, 1, bias=False)
    w = model.weight[0].detach().double().numpy()
    flags = {"batch_size": "full", "local_steps": 2, "lr": 0.02, "engine": engine}
    result = train(fed, model=model, **flags)
    for _ in range(2):
        average = 0
        for rows in fed.split.train:
            local = w
            for _ in range(2):
                gradient = 0
                for row in rows[events[rows] == 1]:
                    at_risk = x[rows[times[rows] >= times[row]]]
                    hazards = np.exp(at_risk @ local)
                    gradient += hazards @ at_risk / hazards.sum() - x[row]
                local = local - 0.02 * gradient / events[rows].sum()
            average += len(rows) / len(x) * local
        w = average
    np.testing.assert_allclose(result.model.weight[0].detach(), w, atol=1e-5)
    for rows, client in zip(fed.split.test, result.clients, strict=True):
        theirs = concordance_index(times[rows], -x[rows] @ w, events[rows])
        assert client["test_cindex"] == pytest.approx(theirs, abs=1e-3)


def test_record_level_privacy_is_refused_while_planning_and_by_a_run(tmp_path):
    private = {"dp_level": "record", "dp_clip": 1, "dp_noise": 1}
    with pytest.raises(FedpipeError, match=r"`dp_level: record` .* the task survival"):
        train(rossi(tmp_path, load_rossi(), partition="iid", clients=2), **private)
    dataset = {"format": "table", "source": str(tmp_path / "rossi.csv"), **TABLE}
    config = {"datasets": {"own": dataset}}
    config["experiments"] = [{"dataset": "own", "clients": 2, "train": private}]
    with pytest.raises(FedpipeError, match=r"`dp_level: record` .* the task survival"):
        check_config(config)


def test_the_report_cites_cox(tmp_path):
    data = entry_of(tmp_path, rossi(tmp_path, load_rossi(), partition="iid", clients=2).data.path)
    run = {"dataset": data["dataset"], "stage": "run", "params": {}}
    assert [text[:10] for text in citations([data, run])] == ["Cox (1972)"]


@pytest.mark.parametrize("rows", [5, 64, 257])
def test_concordance_counts_all_kinds_of_ties_as_lifelines_does(rows):
    rng = np.random.RandomState(rows)
    risks, times, events = (rng.randint(count, size=rows) for count in (5, 7, 2))
    theirs = concordance_index(times, -risks, events)
    assert concordance(risks, times, events) == pytest.approx(theirs)
    assert np.isnan(concordance(risks, times, 0 * events))


def test_a_batch_without_an_event_teaches_nothing():
    scores = torch.tensor([[1.0], [90.0]], requires_grad=True)
    loss = fedpipe.training.Survival().loss(scores, torch.tensor([[1.0, 0], [2, 0]]))
    assert loss == 0 and not torch.autograd.grad(loss, scores)[0].any()


def patients(*cells):
    rows = [(time, event, 40 + age) for age, (time, event) in enumerate(cells)]
    return dict.fromkeys(("train.csv", "test.csv"), csv_text(("week", "arrest", "age"), *rows))


@pytest.mark.parametrize(
    "yes, no, label_map",
    [
        ("1.0", "0", None),
        ("Yes", "no", None),
        ("True", "FALSE", None),
        ("dead", "alive", {"dead": 1, "alive": 0}),
        ("2", "1", {1: 0, 2: 1}),
    ],
)
def test_events_are_read_as_people_write_them(tmp_path, yes, no, label_map):
    files = patients((1, yes), (2, no), ("NA", yes), (0, no), (3, ""))
    data = built(tmp_path, files, **TABLE, label_map=label_map)
    assert data.parts["train"].labels.tolist() == [[1, 1], [2, 0], [0, 0]]
    assert data.info["dropped"] == {"no time or event": 4}


def test_arrays_hold_times_and_events_too(tmp_path):
    y = np.column_stack([np.arange(30), np.arange(30) % 2])
    files = {"all.npz": npz(x=np.random.RandomState(0).rand(30, 3), y=y)}
    data = built(tmp_path, files, format="arrays", task="survival")
    assert sorted(row for part in data.parts.values() for row in part.labels.tolist()) == y.tolist()
    assert "'time' " in describe(data.path)
    with h5py.File(data.path) as file:
        assert file.attrs["format_version"] == 3


@pytest.mark.parametrize(
    "cell, keys, message",
    [
        ((-3, 1), {}, "the time '-3', and a time must be a number of 0 or more"),
        (("2020-01-05", 1), {}, "the time '2020-01-05'"),
        ((3, 2), {}, "the event 2, which must be 1, or 0"),
        ((3, "dead"), {}, "'dead' is not a finite number.*`label_map`"),
        ((3, 1), {"label": ["arrest", "week"]}, "the event 5.*names the event second"),
        ((3, 1), {"label": "week"}, "needs a time and an event"),
        ((3, 0), {}, "no training row has an event"),
    ],
)
def test_other_labels_are_refused(tmp_path, cell, keys, message):
    with pytest.raises(FedpipeError, match=message):
        built(tmp_path, patients((5, 0), cell), **TABLE | keys)
