"""A run's folder: what it holds, resuming it, and what can go wrong with it."""

import fcntl
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import fedpipe
from fedpipe import FedpipeError
from fedpipe.errors import Stopped
from fedpipe.training import Algorithm, build_model
from fedpipe.training.runtime import loop, run_writer
from tests.tiny import tiny_split
from tests.training.support import (
    SUPPORT,
    assert_same_model,
    assert_same_run,
    feature_split,
    read_metrics,
    read_record,
    train,
)

# Every kind of state: buffers, per-client vectors, the algorithm's and the server optimizer's.
STATEFUL = {
    "model": f"{SUPPORT}:faulty_model",
    "algorithm": "scaffold",
    "server_opt": "yogi",
    "clients_per_round": 3,
}


def test_metrics_are_those_of_the_saved_model(tmp_path):
    fed = fedpipe.load(tiny_split(tmp_path, "features", sizes=[5] * 12, test_rows=131))
    out = tmp_path / "run"
    out.mkdir()
    (out / "job.json").write_text("{}")
    train(fed, out, rounds=3, eval_every=2)
    first, _, last = read_metrics(out)
    assert list(first) == ["round", "seconds", "train_loss", "bytes_up", "bytes_down", "clock"]

    model = build_model(fed.spec)
    model.load_state_dict(torch.load(out / "model.pt", weights_only=True))

    def score(part, client=None):
        [(x, y)] = fed.eval_loader(part, client=client)
        accuracy = (model(x).argmax(1) == y).double().mean().item()
        return accuracy, nn.functional.cross_entropy(model(x), y).item(), len(y)

    for part in ("test", "val"):
        found = [last[f"{part}_{key}"] for key in ("accuracy", "loss", "samples")]
        assert found == pytest.approx(score(part))
    each = sorted(score("test", client)[0] for client in range(12))
    found = [last[f"client_accuracy_{key}"] for key in ("mean", "std", "worst_tenth")]
    assert found == pytest.approx([np.mean(each), np.std(each), np.mean(each[:2])])
    facts = {"status": "complete", "split_digest": fed.split.digest, "data_digest": fed.data.digest}
    assert read_record(out).items() >= facts.items()


@pytest.fixture(scope="module")
def uninterrupted(tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("uninterrupted")
    train(tiny("images"), out, rounds=5, **STATEFUL)
    return out


def stop_early(split, out, monkeypatch, **flags):
    """Leaves the run in the middle of round 4."""
    with monkeypatch.context() as patch, pytest.raises(Stopped, match="after round 3"):
        patch.setenv("FAULT", "0,24,SIGTERM")
        train(split, out, rounds=5, **STATEFUL, **flags)


def test_more_rounds_extend_a_run(tiny, tmp_path, uninterrupted):
    train(tiny("images"), tmp_path, rounds=2, **STATEFUL)
    assert read_record(tmp_path)["model_digest"] != read_record(uninterrupted)["model_digest"]
    train(tiny("images"), tmp_path, rounds=5, engine="sequential", checkpoint_every=2, **STATEFUL)
    assert_same_run(tmp_path, uninterrupted)


def test_a_complete_run_is_left_alone(tiny, uninterrupted):
    before = {path: path.stat().st_mtime_ns for path in uninterrupted.iterdir()}
    result = train(tiny("images"), uninterrupted, rounds=5, **STATEFUL)
    assert {path: path.stat().st_mtime_ns for path in uninterrupted.iterdir()} == before
    torch.testing.assert_close(result.model.state_dict(), torch.load(uninterrupted / "model.pt"))


def test_a_signal_within_a_round_saves_the_round_before(tiny, tmp_path, uninterrupted, monkeypatch):
    stop_early(tiny("images"), tmp_path, monkeypatch)
    assert read_record(tmp_path)["status"] == "running"
    assert not (tmp_path / "model.pt").exists()
    saved = (tmp_path / "metrics.jsonl").read_text()
    (tmp_path / "metrics.jsonl").write_text(saved + '{"round": 4, "sec')
    train(tiny("images"), tmp_path, rounds=5, **STATEFUL)
    # The timings are unchanged too, so these rounds were not run again.
    assert (tmp_path / "metrics.jsonl").read_text().startswith(saved)
    assert_same_run(tmp_path, uninterrupted)


def test_checkpoints_are_written_by_elapsed_time(tiny, tmp_path, monkeypatch):
    class Failing(Algorithm):
        def prepare(self, round):
            assert round.number == 1

    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    with pytest.raises(AssertionError):
        train(tiny("features"), tmp_path, algorithm=Failing)
    assert (tmp_path / "checkpoint.pt").exists()


def flip_a_weight(path):
    weights = torch.load(path)["tensors"]["model/x"].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(weights, bytes([weights[0] ^ 1]) + weights[1:]))


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-100])


@pytest.mark.parametrize("damage", [flip_a_weight, cut_short, Path.unlink])
def test_a_damaged_checkpoint_falls_back_to_the_previous_one(
    tiny, tmp_path, uninterrupted, monkeypatch, damage
):
    stop_early(tiny("images"), tmp_path, monkeypatch, checkpoint_every=1)
    before = (tmp_path / "metrics.jsonl").read_text().splitlines()
    damage(tmp_path / "checkpoint.pt")
    train(tiny("images"), tmp_path, rounds=5, **STATEFUL)
    after = (tmp_path / "metrics.jsonl").read_text().splitlines()
    assert after[:2] == before[:2] and after[2] != before[2]
    assert_same_run(tmp_path, uninterrupted)


def test_a_checkpoint_runs_no_code_and_knows_its_version(tiny, tmp_path):
    class Touching:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    train(tiny("features"), tmp_path)
    path = tmp_path / "checkpoint.pt"
    intact = torch.load(path)
    torch.save(intact | {"extra": Touching()}, path)
    with pytest.raises(FedpipeError, match=r"checkpoint\.pt is damaged.*Delete"):
        train(tiny("features"), tmp_path, rounds=3)
    assert not (tmp_path / "touched").exists()
    torch.save(intact | {"format_version": 3}, path)
    with pytest.raises(FedpipeError, match=r"version 3.*Upgrade"):
        train(tiny("features"), tmp_path, rounds=3)


def test_a_run_of_format_version_1_is_extended(tmp_path):
    """The files under version-1 are never made again: later releases must open them."""
    shutil.copytree(Path(__file__).with_name("version-1"), tmp_path, dirs_exist_ok=True)
    flags = {"model": "linear", "algorithm": "scaffold", "server_opt": "adam", "rounds": 4}
    flags["algorithm_args"] = {"corrections": "plain"}
    before = (tmp_path / "run/metrics.jsonl").read_text()
    extended = train(tmp_path / "seed-0.h5", tmp_path / "run", **flags)
    assert (tmp_path / "run/metrics.jsonl").read_text().startswith(before)
    assert_same_model(extended.model, train(tmp_path / "seed-0.h5", **flags).model)


def test_a_full_disk_leaves_the_checkpoint_intact(tiny, tmp_path):
    train(tiny("features"), tmp_path)
    saved, limits = (
        (tmp_path / "checkpoint.pt").read_bytes(),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(saved) // 2, limits[1]))
    try:
        with pytest.raises(FedpipeError, match=r"cannot write .*checkpoint\.pt.*free space"):
            train(tiny("features"), tmp_path, rounds=3)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "checkpoint.pt").read_bytes() == saved
    assert not list(tmp_path.glob(".*.tmp*"))
    resumed = train(tiny("features"), tmp_path, rounds=3)
    assert_same_model(resumed.model, train(tiny("features"), rounds=3).model, 0)


@pytest.mark.parametrize(
    "kind, flags, named",
    [
        ("images", {"lr": 0.1}, "--lr was 0.05 and is now 0.1"),
        ("images", {"rounds": 4}, "--rounds was 5"),
        ("images", {"seed": 1, "deterministic": True}, "--deterministic.*--seed"),
        ("color", {}, "--split"),
    ],
)
def test_other_settings_are_refused_by_name(tiny, uninterrupted, kind, flags, named):
    with pytest.raises(FedpipeError, match=named):
        train(tiny(kind), uninterrupted, **STATEFUL | {"rounds": 5} | flags)


def test_a_folder_in_use_or_of_another_program_is_refused(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(run_writer, "_LOCK_SECONDS", 0)
    with (tmp_path / ".lock").open("w") as held, pytest.raises(FedpipeError, match="another run"):
        fcntl.flock(held, fcntl.LOCK_EX)
        train(tiny("features"), tmp_path)
    (tmp_path / "model.pt").write_text("theirs")
    with pytest.raises(FedpipeError, match=r"no run\.json"):
        train(tiny("features"), tmp_path)
    assert (tmp_path / "model.pt").read_text() == "theirs"


def test_divergence_is_recorded_and_stays(tiny, tmp_path):
    for _ in range(2):
        with pytest.raises(FedpipeError, match=r"diverged in round \d.*--lr"):
            train(tiny("features"), tmp_path, lr=1e12, rounds=9)
        assert read_record(tmp_path)["status"] == "diverged"
        assert len(read_metrics(tmp_path)) == read_record(tmp_path)["diverged_in_round"] - 1
    assert not (tmp_path / "model.pt").exists()


def test_a_flipped_bit_in_the_data_is_found_before_training(tmp_path):
    features = np.arange(24, dtype=np.float32).reshape(4, 6)
    split, data = feature_split(tmp_path, features, np.arange(4), [2, 2]), tmp_path / "data.h5"
    data.write_bytes(data.read_bytes().replace(features.tobytes(), b"\1" + features.tobytes()[1:]))
    with pytest.raises(FedpipeError, match="does not match its digest"):
        train(split, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_rebuild_during_training_is_harmless(tiny, tmp_path):
    class Rebuilding(Algorithm):
        def prepare(self, round):
            tiny_split(tmp_path, "pairs", sizes=(2, 2))

    result = train(tiny_split(tmp_path, "ids"), algorithm=Rebuilding)
    assert_same_model(result.model, train(tiny("ids")).model, 0)
