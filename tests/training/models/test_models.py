"""The built-in models: their sizes, and that the default ones learn."""

import numpy as np
import pytest
import torch

import fedpipe
from fedpipe import DataSpec
from fedpipe.training import build_model
from fedpipe.training.models import MODELS
from tests.training.support import feature_split, train


@pytest.mark.parametrize("kind", ["images", "color", "features", "sentence", "pairs", "ids"])
def test_defaults_learn_every_kind_of_data(tiny, kind):
    result = train(tiny(kind), rounds=12, batch_size=4, eval_every=12)
    assert result.metrics[-1]["test_accuracy"] > 0.6  # chance is a third


def test_defaults_learn_features_in_any_unit(tmp_path):
    rng, labels = np.random.RandomState(0), np.arange(400) % 2
    columns = [rng.normal(5e4, 1e4, 400), rng.normal(4 * labels) * 1e-3, np.full(400, 0.1)]
    split = feature_split(tmp_path, np.stack(columns, 1), labels, [200, 200])
    assert train(split, rounds=5).metrics[-1]["test_accuracy"] > 0.9


@pytest.mark.parametrize(
    "name, shape, count",
    [
        ("lenet", (1, 28, 28), 44_426),
        ("mlp", (1, 28, 28), 199_210),
        ("cnn4", (1, 28, 28), 1_556_874),
        ("resnet20", (3, 32, 32), 269_722),
        ("resnet32", (3, 32, 32), 464_154),
        ("resnet56", (3, 32, 32), 853_018),
        ("resnet18", (3, 32, 32), 11_181_642),
        ("resnet18", (1, 28, 28), 11_175_370),
    ],
)
def test_models_have_their_published_sizes(name, shape, count):
    model = build_model(fedpipe.DataSpec("images", shape, 10), name)
    assert sum(one.numel() for one in model.parameters()) == count
    assert model(torch.zeros(2, *shape)).shape == (2, 10)


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith("bi")])
@pytest.mark.parametrize("unrolled", [False, True])
def test_a_sentence_is_pooled_over_its_own_length(name, unrolled):
    encoder = build_model(fedpipe.DataSpec("text", (), 2, 1, 9, 4), name, hidden=5).encoder
    encoder.unrolled = unrolled
    lengths = torch.tensor([2, 7, 1])
    vectors = torch.randn(9, 3, 4) * (torch.arange(9)[:, None] < lengths)[..., None]
    alone = [encoder.rnn(vectors[:n, i])[0].amax(0) for i, n in enumerate(lengths)]
    torch.testing.assert_close(encoder(vectors, lengths), torch.stack(alone))


@pytest.mark.parametrize("arguments, count", [({}, 582_026), ({"padding": 2}, 1_663_370)])
def test_cnn_is_pfllibs_and_with_padding_mcmahans(arguments, count):
    model = build_model(DataSpec("images", (1, 28, 28), 10), "cnn", **arguments)
    assert sum(parameter.numel() for parameter in model.parameters()) == count
    assert model(torch.zeros(2, 1, 28, 28)).shape == (2, 10)
