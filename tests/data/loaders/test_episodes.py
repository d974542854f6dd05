import json

import pytest

from fedpipe import FedpipeError
from tests.data.support import assert_same, rows_of


def episode_rows(fed, steps):
    return [
        (client, rows_of(fed, support[0]), rows_of(fed, target[0]))
        for episodes in steps
        for client, support, target in episodes
    ]


def test_a_pass_has_disjoint_batches_from_each_large_client(tiny):
    fed = tiny("features")
    loader = fed.episode_loader(2, support=5, target=7)
    first, second = episode_rows(fed, loader), episode_rows(fed, loader)
    assert (len(loader), loader.skipped) == (2, [2])
    assert sorted(client for client, *_ in first) == [0, 1, 3]
    for client, support, target in first + second:
        assert (len(support), len(target), len({*support, *target})) == (5, 7, 12)
        assert {*support, *target} <= set(fed.split.train[client].tolist())
    assert sorted(first) != sorted(second)
    assert first == episode_rows(fed, fed.episode_loader(2, 5, 7))
    assert first != episode_rows(fed, fed.episode_loader(2, 5, 7, seed=1))


def test_small_clients_are_kept_on_request(tiny):
    fed = tiny("features")
    loader = fed.episode_loader(4, 20, 10, clients=[1, 2], small="keep")
    sizes = {client: (len(a), len(b)) for client, a, b in episode_rows(fed, loader)}
    assert sizes == {1: (16, 9), 2: (2, 1)} and loader.skipped == []
    with pytest.raises(FedpipeError, match="no client has the 30 rows"):
        fed.episode_loader(4, 20, 10, clients=[1, 2])


def test_episodes_resume_and_a_saved_file_repeats_them(tiny, tmp_path):
    fed = tiny("color")
    first, second = (fed.episode_loader(1, 3, 2) for _ in range(2))
    expected = [first.next() for _ in range(4)]
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    expected += list(first)
    assert_same(list(second), expected[4:])
    first.save(tmp_path / "episodes.jsonl", passes=2)
    assert_same(list(fed.episode_loader(1, file=tmp_path / "episodes.jsonl")), expected)


def test_a_loosely_formatted_file_fixes_the_rows(tiny, tmp_path):
    fed, path = tiny("features"), tmp_path / "episodes.jsonl"
    a, b, c = fed.split.train[2].tolist()
    line = json.dumps({"Client": "2", "support": [c], "target": [float(a), b], "note": "é"})
    path.write_bytes(f"\ufeff{line}\r\n\r\n".encode())
    assert episode_rows(fed, fed.episode_loader(file=path)) == [(2, [c], [a, b])]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"client": 2, "support": [A], "target": [A]}', "line 2: row .* in `support` and in"),
        ('{"client": 1, "support": [A], "target": [A]}', "line 2: client 1 does not hold"),
        ('{"client": 2, "support": [A], "target": [-1]}', "line 2: client 2 does not hold row -1"),
        ('{"client": 2, "support": [A], "target": []}', "line 2: `target` must be a list"),
        ('{"client": 9, "support": [A], "target": [A]}', "line 2: `client` must be 0 to 3"),
        ('{"client": 2, "support": [A]}', "line 2: .* Add `target`"),
        ('{"client": 2,', "line 2: not JSON"),
        ("", "holds no episode"),
    ],
)
def test_an_error_in_a_file_names_the_line(tiny, tmp_path, line, message):
    fed, path = tiny("features"), tmp_path / "episodes.jsonl"
    path.write_text("\n" + line.replace("A", str(fed.split.train[2][0])))
    with pytest.raises(FedpipeError, match=message):
        fed.episode_loader(file=path)
