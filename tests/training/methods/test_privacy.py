"""The accountant, Poisson sampling and the noise. The update itself is among the plain loops."""

import numpy as np
import pytest
import scipy.stats
import torch
from opacus.accountants import RDPAccountant
from torch import nn

from fedpipe.errors import FedpipeError
from fedpipe.store.ragged import Ragged
from fedpipe.training.api import noise
from fedpipe.training.methods.accounting import Accountant
from fedpipe.training.methods.sampling import Poisson
from fedpipe.training.settings.flags import Settings
from tests.training.methods.plain import Net
from tests.training.support import read_record, train


# By Google's dp-accounting, at δ = 1e-5.
@pytest.mark.parametrize(
    "q, z, rounds, rdp, pld",
    [(0.01, 1, 1000, 2.101, 1.828), (0.1, 1, 100, 7.904, 7.047), (1, 5, 50, 7.077, 6.573)],
)
def test_epsilon(q, z, rounds, rdp, pld):
    assert Accountant("rdp", q, 1e-5).epsilon(z, rounds) == pytest.approx(rdp, abs=0.006)
    # PRV gives an upper bound, with an error of up to 0.01 and some more for δ's.
    assert pld <= Accountant("prv", q, 1e-5).epsilon(z, rounds) <= pld + 0.025


@pytest.mark.parametrize("accountant", ["rdp", "prv"])
def test_dp_epsilon_is_spent_by_the_last_round(fed, tmp_path, accountant):
    flags = {"dp_clip": 1, "dp_epsilon": 2, "dp_accountant": accountant, "clients_per_round": 2}
    flags["no_normalize"] = True
    lines = train(fed, tmp_path, rounds=3, **flags).metrics
    assert lines[0]["epsilon"] < lines[1]["epsilon"] < 1.99 < lines[2]["epsilon"] <= 2
    settings = read_record(tmp_path)["settings"]
    assert (settings["sampling"], settings["weighting"]) == ("poisson", "uniform")
    with pytest.raises(FedpipeError, match="--rounds was 3 and is now 4"):
        train(fed, tmp_path, rounds=4, **flags)


def test_an_empty_cohort_adds_noise_and_counts(fed):
    flags = {"dp_clip": 0.5, "dp_noise": 2, "clients_per_round": 1, "unseen_clients": 0.3}
    lines = train(fed, model=Net(), rounds=12, dp_seed=0, **flags).metrics
    empty = [line["round"] for line in lines[1:] if line["train_loss"] is None]
    assert empty
    for number in empty:
        assert lines[number - 1]["test_loss"] != lines[number - 2]["test_loss"]
        assert lines[number - 1]["bytes_up"] == 0
    accountant = RDPAccountant()
    accountant.history = [(2, 1 / 5, 12)]  # five clients may train
    assert lines[-1]["epsilon"] == pytest.approx(accountant.get_epsilon(1e-5))


def test_clipping_alone_claims_no_privacy(fed):
    assert train(fed, dp_clip=1, dp_noise=0, no_normalize=True).metrics[-1]["epsilon"] is None


def test_running_statistics_must_be_personal(fed):
    flags = {"model": Net(nn.BatchNorm1d), "dp_clip": 1, "dp_noise": 1}
    with pytest.raises(FedpipeError, match=r"norm\.running_mean.*personal: norm"):
        train(fed, **flags)
    assert not train(fed, personal="norm", **flags).model.norm.running_mean.any()


def test_poisson_sampling_tosses_a_coin_for_each_client():
    sampler, clients = Poisson(), Ragged.from_sizes(np.empty(4), [1] * 4)
    sampler.settings = Settings(clients_per_round=1)
    subsets = [sum(2**client for client in sampler.sample(r, clients)) for r in range(4000)]
    sizes = np.array([subset.bit_count() for subset in range(16)])
    expected = 4000 * 0.25**sizes * 0.75 ** (4 - sizes)
    assert scipy.stats.chisquare(np.bincount(subsets, minlength=16), expected).pvalue > 0.001


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_noise_has_its_distribution_and_no_correlation(dtype):
    keys, like = np.array([1, 2**63 + 5, 77], np.uint64), torch.zeros(0, dtype=dtype)
    for draw, distribution in ((noise.normal, "norm"), (noise.uniform, "uniform")):
        rows = draw(keys, 100_000, like)
        assert rows.dtype == dtype and torch.equal(rows[1, :9], draw(keys[1], 9, like))
        assert scipy.stats.kstest(rows.flatten(), distribution).pvalue > 0.001
        assert np.abs(np.corrcoef([*rows[:, 1:], rows[0, :-1]]) - np.eye(4)).max() < 0.02
