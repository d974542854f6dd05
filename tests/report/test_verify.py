"""`fedpipe verify`, on damaged results and against the manifest of another build."""

import random
import shutil

import h5py
import pytest

from fedpipe.cli import main
from fedpipe.store.ragged import Ragged
from fedpipe.store.split import SplitFile, write_split
from tests.pipeline.configs import build, config


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build(config("fashion", "pairs"))
    return tmp_path / "results"


@pytest.fixture
def verify(capsys):
    def verify(*words):
        code = main(["verify", *map(str, words)])
        return code, "".join(capsys.readouterr())

    return verify


def assert_bit_flips_are_reported(folder, files, verify, tries):
    rng = random.Random(0)
    assert files
    for path in files:
        intact = path.read_bytes()
        for _ in range(tries):
            flipped = bytearray(intact)
            flipped[rng.randrange(len(intact))] ^= 1 << rng.randrange(8)
            path.write_bytes(flipped)
            code, output = verify(folder)
            assert (code, str(path) in output) == (1, True), output
        path.write_bytes(intact)
    assert verify(folder)[0] == 0


def test_one_flipped_bit_anywhere_in_an_artifact_is_reported(results, verify):
    assert_bit_flips_are_reported(
        results, [*sorted(results.rglob("*.h5")), results / "manifest.json"], verify, 6
    )


@pytest.mark.slow
def test_one_flipped_bit_in_a_run_is_reported(demo, verify):
    run = next(demo.glob("results/demo-posts/runs/*/*/*"))
    files = [run / name for name in ("model.pt", "metrics.jsonl", "run.json")]
    assert_bit_flips_are_reported(demo / "results", files, verify, 1)


def test_a_missing_file_is_reported(results, verify):
    (split,) = results.glob("pairs/splits/*/*.h5")
    split.unlink()
    code, output = verify(results)
    assert (code, f"{split} is missing" in output) == (1, True)


def test_a_split_beside_other_data_is_reported(results, verify):
    (split,) = results.glob("pairs/splits/*/*.h5")
    shutil.copy(results / "fashion/data.h5", results / "pairs/data.h5")
    code, output = verify(split)
    assert (code, str(split) in output) == (1, True)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: [rows[1], *rows[1:]], "in two places"),
        (lambda rows: [10**9, *rows[1:]], "does not have"),
        (lambda rows: rows[2:], "does not account for 2 rows"),
    ],
)
def test_a_split_with_a_valid_digest_is_checked_against_its_data(results, verify, change, words):
    (path,) = results.glob("fashion/splits/*/*.h5")
    old = SplitFile(path)
    clients = [change(old.train[0].tolist()), *(old.train[c] for c in (1, 2, 3))]
    kept = {key: getattr(old, key) for key in ("test", "val", "val_part", "params", "info")}
    write_split(path, train=Ragged.from_lists(clients), data_digest=old.data_digest, **kept)
    code, output = verify(path)
    assert (code, words in output) == (1, True)


def test_leftovers_of_an_earlier_config_are_no_error_unless_damaged(results, verify):
    (old,) = results.glob("pairs/splits/*/*.h5")
    build(config("pairs", pairs={"lowercase": False}, seed=1))
    code, output = verify(results)
    assert (code, f"{old} is left from an earlier config" in output) == (0, True)
    old.write_bytes(old.read_bytes()[:-1])
    assert verify(results)[0] == 1


def test_a_second_lab_learns_that_it_has_the_same_data(results, verify):
    build(config("fashion", "pairs", results="second"))
    code, output = verify("second", "--against", results / "manifest.json")
    assert (code, output.count("the same data, and the same 1 split(s)")) == (0, 2)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"pairs": {"lowercase": False}}, "differs is tokens (pairs/text/tokens.h5). `lowercase`"),
        (
            {"pairs": {"vectors": "mine.txt", "unknown_words": "drop"}},
            "differs is source (pairs/sources/vectors.json)",
        ),
        ({"seed": 1}, "seed-0.h5 has not been built here"),
    ],
)
def test_a_second_lab_learns_the_first_stage_that_differs(results, verify, keys, words):
    (results.parent / "mine.txt").write_text("a 1 2\n")
    build(config("fashion", "pairs", results="second", **keys))
    code, output = verify("second", "--against", results / "manifest.json")
    assert code == 1
    assert words in output


def test_the_manifest_has_the_files_digests(results):
    with h5py.File(results / "pairs/data.h5") as file:
        assert file.attrs["digest"] in (results / "manifest.json").read_text()
