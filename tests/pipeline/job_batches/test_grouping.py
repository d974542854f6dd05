"""Which splits and runs share a process, and which GPUs it gets."""

from collections import Counter

import pytest

from fedpipe import FedpipeError
from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.gpus import _usable_by_torch, devices
from fedpipe.pipeline.job_batches.pending import PendingJobs
from fedpipe.pipeline.planner import plan_jobs
from tests.pipeline.configs import QUICK, config


@pytest.fixture(autouse=True)
def host(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.cpu_count", lambda: 8)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(
        "fedpipe.pipeline.gpus._usable_by_torch", lambda names: names.count(",") + 1
    )


def batches(mapping, cores, stage="train"):
    jobs = plan_jobs(check_config(mapping))
    found = [one.jobs for one in PendingJobs(jobs, (), cores).request(jobs) if one.stage == stage]
    assigned = sorted(job.output for batch in found for job in batch)
    assert assigned == sorted(output for output, job in jobs.items() if job.stage == stage)
    return found


def sizes(*arguments):
    return list(map(len, batches(*arguments)))


def sweep(resources=None, **flags):
    return config("fashion", seed=[*range(24)], train=QUICK | flags, resources=resources)


def test_short_runs_get_a_process_for_each_core_that_there_is():
    assert [sizes(sweep(), cores) for cores in (1, 4, 64)] == [[24], [6] * 4, [3] * 8]
    assert sizes(sweep({"threads": 2}), 4) == [12, 12]


def test_long_runs_get_more_so_that_no_core_waits_at_the_end():
    assert sizes(sweep(rounds=10_000), 2) == [3] * 8


def test_no_more_batches_start_than_the_gpus_have_slots_for(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    assert sizes(sweep(), 8) == [12] * 2
    assert sizes(sweep({"runs_per_gpu": 2}), 8) == [6] * 4
    assert sizes(sweep(device="cpu"), 8) == [3] * 8


def test_gpus_that_torch_cannot_use_hold_no_batch_up(monkeypatch):
    monkeypatch.setattr("fedpipe.pipeline.gpus._usable_by_torch", _usable_by_torch)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-of-no-machine")
    assert sizes(sweep(), 8) == [3] * 8


def test_every_batch_gets_its_share_of_each_model():
    for batch in batches(sweep(model=["linear", "cnn"]), 2):
        assert Counter(job.params["model"] for job in batch) == {"linear": 12, "cnn": 12}


@pytest.mark.parametrize("cores", [8, None])
def test_a_longer_run_follows_the_shorter_in_its_batch(cores):
    for batch in batches(sweep({"runs_per_job": 4}, rounds=[30, 5]), cores):
        assert [job.params["rounds"] for job in batch] == [5, 30] * (len(batch) // 2)
        assert all(a.inputs == b.inputs for a, b in zip(batch[::2], batch[1::2], strict=True))


def test_on_a_cluster_the_config_sets_the_sizes():
    assert sizes(sweep(), None) == [1] * 24
    assert sizes(sweep({"runs_per_job": 10}), None) == [10, 10, 4]
    assert sizes(config("fashion", seed=[*range(60)]), None, "split") == [25, 25, 10]


def test_runs_with_other_needs_or_data_do_not_share():
    mapping = config("fashion", "pairs", seed=[0, 1], train=QUICK)
    more = {"train": QUICK | {"lr": 1}, "resources": {"mem_mb": 9000}}
    mapping["experiments"].append(mapping["experiments"][0] | more)
    assert sizes(mapping, 1) == [2] * 4


@pytest.mark.parametrize(
    ("device", "processes", "gpus", "expected"),
    [
        ("auto", 4, None, (3, ["a", "b", "c"])),
        ("cpu", 2, 2, (2, [])),
        ("cuda", 1, None, (1, ["a"])),
        ("cuda:1", 1, None, (1, ["a", "b"])),
        ("cuda:1", 2, 2, (2, ["a", "b", "c"])),
    ],
)
def test_a_run_sees_the_gpu_that_its_device_names(monkeypatch, device, processes, gpus, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "a,b,c")
    with devices(device, {"processes": processes, "gpus": gpus, "runs_per_gpu": 1}) as given:
        assert given == expected


def test_a_named_gpu_is_the_one_that_is_claimed(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "a,b,c")
    one = {"processes": 1, "gpus": None, "runs_per_gpu": 1}
    with devices("cuda:1", one), devices("auto", one) as first, devices("auto", one) as second:
        assert [first, second] == [(1, ["a"]), (1, ["c"])]
    with pytest.raises(FedpipeError, match="from cuda:3 on, and this host offers 3"):
        devices("cuda:3", one).__enter__()


def test_more_processes_than_gpus_are_refused_and_never_arise_from_a_merge():
    with pytest.raises(FedpipeError, match="each of the 4 `processes` needs a GPU of its own"):
        check_config(sweep({"processes": 4, "gpus": 2}))
    mapping = sweep({"processes": 4})
    mapping["experiments"] += sweep({"gpus": 2})["experiments"]
    assert {job.context["processes"] for batch in batches(mapping, 8) for job in batch} == {2}
