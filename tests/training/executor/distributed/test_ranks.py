"""Under torchrun: the same result on any number of ranks, whatever happens to them."""

import itertools
import json
import socket
import time
from contextlib import suppress

import numpy as np
import pytest
import torch

from fedpipe.train import main
from tests.samples import expected
from tests.training.executor.distributed import faulty_graphs, many_runs
from tests.training.support import (
    SUPPORT,
    assert_same_run,
    errors,
    quadratic_split,
    read_metrics,
    read_record,
    start_torchrun,
    torchrun,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def launches(tiny, tmp_path_factory):
    """The folders of `many_runs`, by the number of ranks."""
    splits = {kind: str(tiny(kind)) for kind, _ in many_runs.RUNS.values()}
    with suppress(pytest.skip.Exception):
        splits["reference"] = json.loads(expected("update_rules.json").read_text())
        splits["quadratic"] = str(
            quadratic_split(tmp_path_factory.mktemp("q"), splits["reference"])
        )
    folders = {ranks: tmp_path_factory.mktemp(f"ranks-{ranks}") for ranks in (1, 2, 3)}
    many_runs.main(splits, folders[1])
    for ranks in (2, 3):
        status, output = torchrun(
            ranks, "-m", many_runs.__name__, json.dumps(splits), folders[ranks]
        )
        assert status == 0, output
    return folders


def test_results_do_not_depend_on_the_ranks(launches):
    for ranks, name in itertools.product((2, 3), many_runs.RUNS):
        alone, shared = launches[1] / name, launches[ranks] / name
        assert read_record(shared)["hardware"]["ranks"] == ranks
        if name.startswith("exact"):
            assert_same_run(shared, alone)
        else:
            torch.testing.assert_close(*(torch.load(out / "model.pt") for out in (alone, shared)))
            assert read_metrics(shared) == [
                pytest.approx(line, rel=1e-4) for line in read_metrics(alone)
            ]


def test_every_rank_reaches_the_references_iterates(launches):
    cases = json.loads(expected("update_rules.json").read_text())["cases"]
    for ranks in (2, 3):
        for rank in range(ranks):
            found = json.loads((launches[ranks] / f"iterates-{rank}.json").read_text())
            np.testing.assert_allclose(found, [[case["x_final"] for case in cases]] * 2, atol=1e-8)


def test_rank_0_learns_that_another_disabled_its_graphs_and_no_bit_changes(tiny, tmp_path):
    alone, shared = tmp_path / "alone", tmp_path / "shared"
    faulty_graphs.main(tiny("ids"), alone)
    status, output = torchrun(2, "-m", faulty_graphs.__name__, tiny("ids"), shared)
    assert status == 0 and output.count("Going on without CUDA graphs") == 1, output
    assert_same_run(shared, alone)
    kept, lost = (read_record(out)["engine"] for out in (alone, shared))
    assert kept["captured"] and not lost["captured"]
    assert "no CUDA graph on rank 1 from round 1, as a replayed step" in lost["why"]


@pytest.fixture(scope="module")
def flags(tiny):
    words = "--algorithm scaffold --clients-per-round 3 --batch-size 8 --rounds 12 --deterministic"
    return [
        f"--split={tiny('color')}",
        f"--model={SUPPORT}:faulty_model",
        "--device=cpu",
        *words.split(),
    ]


@pytest.fixture(scope="module")
def uninterrupted(flags, tmp_path_factory):
    out = tmp_path_factory.mktemp("uninterrupted")
    main([*flags, f"--out={out}"])
    return out


def test_a_run_survives_a_killed_rank_and_a_signal_on_changing_ranks(
    flags, uninterrupted, tmp_path
):
    command = ["train.py", *flags, f"--out={tmp_path}"]
    status, _ = torchrun(3, *command, "--checkpoint-every=2", FAULT="0,18,SIGKILL")
    killed_after = len(read_metrics(tmp_path))
    assert status != 0 and killed_after >= 2

    status, output = torchrun(2, *command, FAULT="1,20,SIGTERM")
    assert status != 0 and f"resuming after round {killed_after // 2 * 2}" in output
    [stop] = errors(output, "stopped: ")
    assert f"after round {len(read_metrics(tmp_path))}. That is saved" in stop and not errors(
        output
    )

    main(command[1:])
    assert_same_run(tmp_path, uninterrupted)


def test_torchrun_restarts_by_itself(flags, uninterrupted, tmp_path):
    status, output = torchrun(
        2,
        *["-m", "fedpipe.train", *flags, f"--out={tmp_path}", "--checkpoint-every=1"],
        launcher=["--standalone", "--max-restarts=1"],
        FAULT="1,30,SIGKILL",
    )
    assert status == 0 and "resuming after round" in output, output
    assert_same_run(tmp_path, uninterrupted)


def test_two_agents_give_the_result_of_one(flags, uninterrupted, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    rendezvous = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = ["train.py", *flags, f"--out={tmp_path}"]
    with start_torchrun(1, *command, launcher=[*rendezvous, "--node-rank=1"]) as second:
        status, output = torchrun(1, *command, launcher=[*rendezvous, "--node-rank=0"])
        output += second.communicate(timeout=120)[0]
    assert (status, second.returncode) == (0, 0), output
    assert_same_run(tmp_path, uninterrupted)


def test_a_hung_rank_ends_the_run(flags, tmp_path):
    command = ["train.py", *flags, f"--out={tmp_path}", "--timeout=3"]
    status, output = torchrun(2, *command, FAULT="1,10,hang")
    [error] = errors(output)
    assert status != 0 and "no rank has made progress for 3 s" in error


def test_ranks_save_and_leave_when_their_launcher_is_killed(flags, tmp_path):
    with start_torchrun(2, "train.py", *flags, f"--out={tmp_path}", "--rounds=20000") as launcher:
        metrics = tmp_path / "metrics.jsonl"
        while launcher.poll() is None and not (metrics.exists() and metrics.stat().st_size):
            time.sleep(0.1)
        launcher.kill()
        output, _ = launcher.communicate(timeout=120)  # until the last rank has closed the pipe
    assert "That is saved" in errors(output, "stopped: ")[0]
    assert read_record(tmp_path)["status"] == "running"


def test_a_mistake_is_reported_once(flags):
    status, output = torchrun(2, "train.py", *flags, "--lr=-1")
    [error] = errors(output)
    assert status != 0 and "`lr` must be" in error and "FedpipeError" not in output
