"""One very long text must not make a whole batch as long."""

import numpy as np
import pytest

import fedpipe
from fedpipe.data.batch.gather import Gatherer
from fedpipe.store.data import Part, write_data
from fedpipe.store.ragged import Ragged
from fedpipe.training.executor import long_texts
from tests.partition.support import split_of
from tests.training.support import assert_same_model, read_record, train


def texts_with_one_of(folder, longest):
    """Return a split of pairs of texts with word vectors. Each part has one long text."""
    rng = np.random.RandomState(0)

    def part(rows):
        sizes = rng.randint(1, 9, (2, rows))
        sizes[1, 7] = longest
        fields = (Ragged.from_sizes(rng.randint(1, 9, n.sum()), n) for n in sizes)
        return Part(rng.randint(2, size=rows), text=tuple(fields))

    parts, vectors = {"train": part(128), "test": part(150)}, np.vstack([[0, 0], rng.randn(8, 2)])
    words = {"vocab": ["<pad>", *"abcdefgh"], "embeddings": vectors}
    write_data(folder / "data.h5", parts, ["no", "yes"], params={}, info={}, **words)
    return split_of(folder, partition="iid", clients=2).path


@pytest.mark.parametrize("flags", [{}, {"algorithm": "moon", "finetune_epochs": 1}])
def test_memory_follows_the_tokens_and_the_result_is_the_whole_batchs(tmp_path, monkeypatch, flags):
    split, padded, words = texts_with_one_of(tmp_path, 40_000), [], Gatherer.words

    def watched(self, ids, field=0):
        padded.append(np.prod(ids.shape))
        return words(self, ids, field)

    monkeypatch.setattr(Gatherer, "words", watched)
    flags = flags | {"rounds": 1, "batch_size": 32, "model_args": {"hidden": [4]}}
    divided = train(split, tmp_path / "run", **flags)
    assert max(padded) == 40_000
    assert "very long text" in read_record(tmp_path / "run")["engine"]["why"]

    monkeypatch.setattr(long_texts, "_MAX_PADDED_TOKENS", 1 << 40)
    whole = train(split, engine="sequential", **flags)
    assert max(padded) >= 128 * 40_000
    assert_same_model(divided.model, whole.model)
    expected = pytest.approx(whole.metrics[0] | {"seconds": 0}, rel=1e-4)
    assert divided.metrics[0] | {"seconds": 0} == expected


def test_long_reviews_stay_whole_and_longer_ones_limit_the_stack(tmp_path):
    gather = fedpipe.load(texts_with_one_of(tmp_path, 3000)).gatherer("test")
    assert len(long_texts.divide(gather, np.arange(150))) == 1
    limits = [
        long_texts.largest_stack([np.array([9] * 999 + [n])], 32) for n in (3000, 8192, 10**5)
    ]
    assert limits == [None, 8, 0]
