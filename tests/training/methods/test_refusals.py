"""A wrong value or an unsound combination is refused by name, before any round."""

import pytest

from fedpipe.errors import FedpipeError
from fedpipe.train import main
from fedpipe.training import Algorithm
from fedpipe.training.settings.flags import command_line
from fedpipe.training.settings.resolve import resolve_settings, with_defaults
from tests.training.support import read_record, train

PRIVATE = "--dp-clip 1 --dp-noise 1"
BYPASSING = "scaffold", "feddyn", "fednova", "episode", "episodepp", "minibatch", f"{__name__}:Own"


class Own(Algorithm):
    sends_more = True

    def __init__(self, alpha=1):
        self.alpha = alpha


@pytest.mark.parametrize(
    "flags, words",
    [
        *(
            (
                f"--algorithm {name} {other}",
                [name, other.split()[0][2:].replace("-", "_"), "bypass"],
            )
            for name in BYPASSING
            for other in (PRIVATE, "--aggregator median", "--buffer 2")
        ),
        (f"{PRIVATE} --aggregator krum", ["dp_clip", "aggregator: krum"]),
        (f"{PRIVATE} --sampling uniform", ["`sampling` must be poisson"]),
        (f"{PRIVATE} --weighting samples", ["`weighting` must be uniform"]),
        (f"{PRIVATE} --buffer 2", ["dp_clip", "buffer"]),
        (f"{PRIVATE} --dp-epsilon 1", ["dp_noise", "dp_epsilon"]),
        ("--dp-clip 1", ["dp_clip", "dp_noise"]),
        ("--dp-epsilon 1", ["dp_epsilon", "dp_clip"]),
        ("--dp-clip 1 --dp-epsilon 1e-9 --no-normalize", ["dp_epsilon"]),
        ("--attack ipm", ["attack", "attackers"]),
        ("--attackers 1", ["attackers", "attack"]),
        ("--attack ipm --attackers 7", ["attackers", "honest"]),
        ("--attack sign_flip --attackers 1 --extra-attackers", ["extra_attackers", "sign_flip"]),
        ("--aggregator centered_clipping", ["aggregator_args", "`tau` is required"]),
        ("--aggregator trimmed_mean --aggregator-args f=4", ["`f` 4", "9 updates"]),
        ("--aggregator mode", ["aggregator", "median"]),
        ("--compress topk --compress-args ratio=2", ["compress_args", "ratio"]),
        ("--compress-args ratio=0.1", ["compress_args", "`compress`"]),
        ("--algorithm feddyn --algorithm-args alpah=1", ["algorithm_args", "Did you mean 'alpha'"]),
        (f"--algorithm {__name__}:Own --algorithm-args alpah=1", ["Did you mean 'alpha'"]),
        ("--algorithm-args alpha=1", ["algorithm_args", "fedavg", "alpha"]),
        ("--algorithm fednova --local-opt adam", ["`local_opt` must be sgd", "fednova"]),
        ("--algorithm dshb --local-steps 5", ["`local_steps` must be 1", "dshb"]),
        ("--algorithm fednova --local-opt adam", ["`local_opt` must be sgd"]),
        ("--algorithm minibatch --personal head", ["minibatch", "personal"]),
        ("--algorithm local --compress topk", ["compress", "shared parameters"]),
        ("--algorithm fedper --model linear --compress qsgd", ["compress", "are personal"]),
        ("--aggregator trimmed_mean", ["plain mean", "Set `f`"]),
        ("--aggregator median --aggregator-args mix=true", ["plain mean", "Set `f`"]),
        ("--aggregator median --clients-per-round 2", ["plain mean", "`clients_per_round`"]),
        ("--aggregator geometric_median --buffer 2", ["plain mean", "`buffer`"]),
        ("--aggregator krum --aggregator-args m=7", ["plain mean", "Lower `m`"]),
        ("--aggregator krum --aggregator-args f=3", ["`f` 3", "9 updates", "has 7"]),
        ("--aggregator median --aggregator-args f=4", ["`f` 4", "9 updates"]),
        ("--aggregator centered_clipping --aggregator-args tau=1,f=4", ["`f` 4"]),
        ("--aggregator krum --attack ipm --attackers 10000 --extra-attackers", ["limit is 10,000"]),
        ("--dp-seed 1", ["`dp_seed` has no effect"]),
        ("--learning-rate 0.1", ["Did you mean '--lr'"]),
        ("--algorithm fedbn", ["no norm layer"]),
        ("--personal fc.*", ["personal", "'fc.*' matches nothing", "1.weight"]),
        ("--local-opt adam --momentum 0.9", ["momentum", "local_opt"]),
        ("--buffer 2 --sampling poisson", ["`sampling` must be uniform"]),
        ("--unseen-clients 0.01", ["unseen_clients", "none"]),
        ("--unseen-clients 0.5 --clients-per-round 4", ["clients_per_round", "unseen_clients"]),
        (f"--aggregator {__name__}:Own", ["subclass of fedpipe.training.Aggregator"]),
    ],
)
def test_refused(fed, tmp_path, capsys, flags, words):
    with pytest.raises(SystemExit):
        main([f"--split={fed.split.path}", f"--out={tmp_path}", *flags.split()])
    [line] = capsys.readouterr().err.splitlines()
    assert [word for word in words if word not in line] == [], line
    assert not (tmp_path / "run.json").exists()


def test_privacy_refuses_fixed_cohorts(fed):
    with pytest.raises(FedpipeError, match="`cohorts`"):
        train(fed, dp_clip=1, dp_noise=1, cohorts=[[0], [1]])


@pytest.mark.parametrize(
    "flags",
    [
        {"algorithm": "DSHB", "attack": "ALIE", "attackers": 2, "extra_attackers": "yes"},
        {"aggregator": "Trimmed-Mean", "aggregator_args": {"MIX": "true", "f": "1"}, "buffer": 3},
        {"personal": "Head, 1.bias", "label": "=My method", "batch_size": "Full"},
        {"dp_clip": "1", "dp_noise": 0, "public_statistics": "on", "dp_seed": "0"},
        {"local_opt": "AdamW", "local_opt_args": "eps=1e-3", "unseen_clients": 0.2},
    ],
    ids=str,
)
def test_each_key_reaches_a_run_through_the_command_line(fed, tmp_path, flags):
    settings = resolve_settings(flags | {"rounds": 1, "model": "mlp"})
    assert resolve_settings(settings) == settings
    main([f"--split={fed.split.path}", f"--out={tmp_path}", *command_line(settings)])
    assert read_record(tmp_path)["settings"] == with_defaults(settings, 7) | {
        "seed": 0,
        "loss": "cross_entropy",
    }


def test_a_label_and_default_arguments_are_no_part_of_a_runs_identity(fed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    out = train(fed, True, algorithm="fedsam").out
    assert train(fed, True, algorithm="fedsam", algorithm_args="rho=0.05", label="SAM").out == out
    assert train(fed, True, algorithm="fedsam", algorithm_args="rho=0.1").out != out
