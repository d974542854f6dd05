import json

import numpy as np
import pytest

from fedpipe import BatchIndexer, FedpipeError
from tests.samples import expected


def steps(indexer, count):
    found = []
    for _ in range(count):
        found.append(indexer.indices())
        indexer.advance()
    return found


def test_every_reference_case_whole_and_slot_by_slot():
    cases = json.loads(expected("batch_indexer.json").read_bytes())["cases"]
    assert len(cases) == 96
    for case in cases:
        slots, count = case["global_batch"], len(case["steps"])
        options = {"start": case["start"], "wrap_to_start": case["wrap_to_start"]}
        if case["method"] == "by_specified":
            options["start"] = [case["start"] + 2 * slot for slot in range(slots)]
            options["stride"] = [slot + 1 for slot in range(slots)]
        shape = case["files"], slots, case["method"]
        assert steps(BatchIndexer(*shape, **options), count) == case["steps"]
        alone = [BatchIndexer(*shape, offset=slot, width=1, **options) for slot in range(slots)]
        assert np.hstack([steps(indexer, count) for indexer in alone]).tolist() == case["steps"]


@pytest.mark.parametrize(("files", "slots"), [(1, 2), (3, 8), (10, 4), (101, 6)])
def test_random_visits_each_file_once_a_pass_however_slots_are_divided(files, slots):
    whole = np.array(steps(BatchIndexer(files, slots, "random", seed=5), files))
    passes = whole.reshape(slots, files)
    assert (np.sort(passes) == np.arange(files)).all()
    assert files == 1 or len(np.unique(passes, axis=0)) > 1
    shards = [{"width": 1}, {"offset": 1}]
    divided = [
        steps(BatchIndexer(files, slots, "random", seed=5, **shard), files) for shard in shards
    ]
    assert np.array_equal(np.hstack(divided), whole)


@pytest.mark.parametrize("method", ["by_file", "by_list", "random"])
def test_a_resume_is_exact_with_another_offset_and_width(method):
    first = BatchIndexer(23, 4, method, wrap_to_start=True)
    steps(first, 9)
    second = BatchIndexer(23, 4, method, offset=2, wrap_to_start=True)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert steps(second, 20) == [indices[2:] for indices in steps(first, 20)]


def test_a_wrong_state_is_refused():
    state = BatchIndexer(100, 4).state_dict()
    for wrong, message in (state, "`file_count` 100"), ({}, "has no"):
        with pytest.raises(ValueError, match=message):
            BatchIndexer(10, 4).load_state_dict(wrong)
    with pytest.raises(ValueError, match="`step` must be"):
        BatchIndexer(100, 4).load_state_dict(state | {"step": -1})


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"file_count": 0}, "file_count"),
        ({"method": "byfile"}, "Did you mean 'by_file'"),
        ({"method": "by_specified"}, "needs a `stride`"),
        ({"global_batch": 10**9}, "`global_batch` of 1,000,000,000 would repeat the 9 samples"),
        ({"offset": 4}, "offset"),
        ({"offset": 2, "width": 3}, "width"),
        ({"start": [0, 1]}, "a list of 4"),
    ],
)
def test_bad_arguments_are_named(wrong, message):
    with pytest.raises(FedpipeError, match=message):
        BatchIndexer(**{"file_count": 9, "global_batch": 4, **wrong})
