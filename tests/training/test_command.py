"""The command line of train.py: its flags, its default folder and its errors."""

import pytest
from torch.distributed.run import get_args_parser

from fedpipe.options import NonNegativeInt, Option
from fedpipe.train import build_parser, main
from fedpipe.training import run
from fedpipe.training.runtime import runner
from fedpipe.training.settings.flags import OPTIONS, Settings, command_line
from fedpipe.training.settings.resolve import resolve_settings
from tests.training.support import SUPPORT, read_record


def test_every_flag_passes_torchruns_parser():
    flags = [flag for action in build_parser()._actions[1:] for flag in action.option_strings]
    for words in ([flag, "1"] for flag in flags):
        assert get_args_parser().parse_args(["train.py", *words]).training_script_args == words
    assert len(flags) > 30


def test_the_workflows_command_line_gives_its_settings(tiny, tmp_path):
    flags = {"model": "mlp", "model_args": "hidden=[4,3],dropout=0.1", "milestones": [2, 1]}
    settings = resolve_settings(flags | {"rounds": 1, "no_augment": True, "algorithm": "FedProx"})
    main([f"--split={tiny('features')}", f"--out={tmp_path}", *command_line(settings)])
    assert read_record(tmp_path)["settings"] == settings | {
        "seed": 0,
        "loss": "cross_entropy",
        "lr": 0.05,
    }


def test_only_the_split_is_needed_and_the_same_command_finds_its_folder(
    tiny, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    for flags in ([], ["--rounds", "21"]):
        main(["--split", str(tiny("features")), *flags])
    [out] = (tmp_path / "runs").iterdir()
    assert read_record(out)["settings"]["rounds"] == 21
    stderr = capsys.readouterr().err
    assert (
        "engine: stacked, because" in stderr
        and "resuming after round 20" in stderr
        and "21/21" in stderr
    )


def test_a_key_that_a_later_release_adds_renames_the_folder_only_off_its_default(
    tiny, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    before = run(tiny("features"), True, rounds=1).out
    monkeypatch.setitem(OPTIONS, "warmup", Option(NonNegativeInt, "A later key.", 0))
    monkeypatch.setattr(runner, "Settings", lambda warmup, **rest: Settings(**rest))
    assert run(tiny("features"), True, rounds=2).out == before
    assert "resuming after round 1" in capsys.readouterr().err
    assert run(tiny("features"), True, rounds=1, warmup=3).out != before


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--split missing.h5", "missing.h5"),
        ("--local-step 3", "Did you mean '--local-steps'"),
        ("--lr", "expected one argument"),
        ("--lr fast", "`lr` must be a number"),
        ("--seed 1.5", "`seed` must be a whole number"),
        ("--algorithm fedsgd", "one of fedavg"),
        ("--prox-mu 1", "fedprox"),
        ("--local-steps 1 --local-epochs 1", "exclude each other"),
        ("--clients-per-round 5", "the split has 4"),
        ("--sampling periodic --sampling-param 5,1", "the split has 4"),
        ("--model lenet", "such as mlp"),
        ("--model-args hiden=3", "Did you mean 'hidden'"),
        ("--model-args hidden=0", "`hidden` must be"),
        ("--model nowhere:net", "No module named 'nowhere'"),
        ("--model builtins:repr", "must return a torch.nn.Module"),
        (f"--model {SUPPORT}:batch_norm_model", "calling the model failed"),
        (f"--model {SUPPORT}:read_record", "support.py:"),
        ("--model torch.nn:Identity --loss hinge", "no parameters"),
        ("--algorithm builtins:dict", "subclass of"),
        ("--device cuda:99", "GPU"),
    ],
)
def test_a_bad_flag_gives_a_one_line_error(tiny, tmp_path, capsys, flags, message):
    with pytest.raises(SystemExit) as ended:
        main([f"--split={tiny('features')}", f"--out={tmp_path}", *flags.split()])
    [line] = capsys.readouterr().err.splitlines()
    assert ended.value.code == 1 and line.startswith("error: ") and message in line
    assert not (tmp_path / "run.json").exists()
