from collections import Counter

import pytest

from fedpipe import FedpipeError
from tests.samples import sample


@pytest.fixture(scope="module")
def fed(corpus):
    return corpus("dailydialog")


@pytest.fixture(scope="module")
def dialogues(fed):
    """Return the train part's dialogues, as the source file has them."""
    lines = sample("text/dailydialog/validation/dialogues.txt").read_text("utf-8").splitlines()
    turns = [line.strip().removesuffix("__eou__").split("__eou__") for line in lines]
    written = [tuple(("<s>", *turn.split(), "</s>") for turn in dialogue) for dialogue in turns]
    stored = {tuple(fed.data.vocab[i] for i in row) for row in fed.data.parts["train"].text[0]}
    return [dialogue for dialogue in written if sum(dialogue, ()) in stored]


def decoded(fed, batches):
    """Yield each row's turns, speakers and targets."""
    for (words, counts, lengths, speakers), targets in batches:
        assert words.shape == (len(counts), counts.max(), lengths.max())
        assert ((words > 0).sum(2) == lengths).all() and ((speakers < 0) == (lengths == 0)).all()
        for ids, n, speaker_ids, is_target in zip(
            words.tolist(), counts, speakers, targets, strict=True
        ):
            turns = tuple(tuple(fed.data.vocab[i] for i in turn if i) for turn in ids[:n])
            names = "".join(fed.data.speaker_names[speaker] for speaker in speaker_ids[:n].tolist())
            yield turns, names, tuple(is_target.nonzero().flatten().tolist())


def test_whole_dialogues_with_one_speakers_turns_as_targets(fed, dialogues):
    found = list(decoded(fed, fed.eval_loader("train", 32, target_speakers="A")))
    assert len(found) == len(fed.train) == 900
    assert set(found) == {
        (dialogue, ("AB" * 99)[: len(dialogue)], tuple(range(2, len(dialogue), 2)))
        for dialogue in dialogues
    }


def test_a_maximum_context_makes_a_row_of_each_target(fed):
    loader = fed.train_loader(max_tokens=900, bucket=True, max_context=3, target_speakers=["B"])
    loader.set_clients(range(4))
    batches = list(loader)
    found = Counter((turns, targets) for turns, _, targets in decoded(fed, batches))
    whole = [turns for turns, _, _ in decoded(fed, fed.eval_loader("train"))]
    assert found == Counter(
        (dialogue[max(0, turn - 3) : turn + 1], (min(turn, 3),))
        for dialogue in whole
        for turn in range(1, len(dialogue), 2)
    )
    assert all(x[0].numel() <= 900 or len(y) == 1 for x, y in batches)


def test_buckets_sort_by_turns_and_then_by_the_longest_turn(fed):
    keys = [
        key
        for (_, counts, lengths, _), _ in fed.eval_loader("test", 8, bucket=True)
        for key in zip(counts.tolist(), lengths.amax(1).tolist(), strict=True)
    ]
    assert keys == sorted(keys) and len(keys) == len(fed.test)


def test_no_rows_make_no_batches_and_a_wrong_speaker_is_named(fed):
    assert list(fed.eval_loader("val", bucket=True, max_context=2, max_tokens=99)) == []
    with pytest.raises(FedpipeError, match=r"unknown speaker 'C'\. Allowed: A, B"):
        fed.eval_loader(target_speakers="C")
    with pytest.raises(FedpipeError, match="without labels"):
        fed.train.targets  # noqa: B018
