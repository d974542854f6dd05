"""A GPU's arithmetic, as far as torch's flags and fake tensors show it."""

import subprocess
import sys

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.utils.rnn import pack_sequence

from fedpipe.training.executor.engines.base import _outside_autocast
from fedpipe.training.executor.engines.sequential import SequentialEngine
from tests.samples import ROOT

# In a process of its own, because torch cannot be put back to how it starts. Each caller's settings
# add to those before.
CALLERS = """
import torch
from fedpipe.training.executor.device import gpu_backend_flags

b = torch.backends
ON_GPU = "b.cuda.matmul", "b.cudnn.conv", "b.cudnn.rnn"
NEWER = [f"{level}.fp32_precision" for level in (*ON_GPU, "b", "b.cudnn", "b.mkldnn.matmul")]
OLDER = ["b.cuda.matmul.allow_tf32", "b.cudnn.allow_tf32", "torch.get_float32_matmul_precision()"]

def read(flag):
    try:
        return eval(flag)
    except RuntimeError:
        return "unreadable"

for caller in (
    "b.fp32_precision = 'ieee'",
    "b.fp32_precision = 'tf32'",
    "b.fp32_precision = 'none'; b.cudnn.fp32_precision = 'tf32'",
    "b.cudnn.rnn.fp32_precision = 'ieee'",
    "torch.set_float32_matmul_precision('medium')",
    "b.cudnn.allow_tf32 = False",
    "b.cudnn.allow_tf32 = True; b.cuda.matmul.allow_tf32 = False",
):
    exec(caller)
    before = [*map(read, NEWER + OLDER)]
    for precision, wanted in (("fp32", "ieee"), ("tf32", "tf32"), ("bf16", "tf32")):
        with gpu_backend_flags(precision, deterministic=False):
            assert [*map(read, NEWER[:3])] == [wanted] * 3, (caller, precision)
            assert [*map(read, OLDER[:2])] == [wanted == "tf32"] * 2, (caller, precision)
        assert [*map(read, NEWER + OLDER)] == before, (caller, precision)

b.cuda.matmul.fp32_precision, b.cudnn.fp32_precision, b.fp32_precision = "none", "none", "tf32"
with gpu_backend_flags("fp32", deterministic=False):
    pass
b.fp32_precision = "ieee"
assert b.cuda.matmul.fp32_precision == "ieee", "a level no longer follows the one above"
"""


def test_tf32_follows_the_run_whatever_the_caller_set_and_is_put_back():
    done = subprocess.run([sys.executable, "-c", CALLERS], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class ReportingRnn(nn.RNNBase):
    """cuDNN itself cannot be called without a driver, even on fake tensors."""

    def __init__(self):
        super().__init__("LSTM", 4, 4, device="cuda")

    def flatten_parameters(self):
        pass

    def forward(self, x):
        self.observed = torch.is_autocast_enabled("cuda"), x.dtype
        return x


def test_a_gpu_runs_rnns_outside_autocast(monkeypatch):
    monkeypatch.setattr("torch.cuda.amp.common.amp_definitely_not_available", lambda: False)
    monkeypatch.setattr("torch.cuda.is_bf16_supported", lambda *_, **__: True)
    monkeypatch.setattr("fedpipe.training.executor.engines.base.clone", lambda model: model)
    monkeypatch.setattr("fedpipe.training.executor.engines.sequential.split_like", lambda *_: [])
    with FakeTensorMode(), torch.no_grad():
        model = nn.Sequential(nn.Linear(4, 4, device="cuda"), ReportingRnn(), nn.Identity())
        after = []
        model[2].register_forward_hook(lambda *_: after.append(torch.is_autocast_enabled("cuda")))
        engine = SequentialEngine(model, None, "bf16")
        engine.scores(engine.model, torch.zeros(2, 4, device="cuda"))
    assert model[1].observed == (False, torch.float32) and after == [True]


@pytest.mark.parametrize("packed", [False, True])
def test_an_rnn_outside_autocast_takes_bf16_inputs_and_states(packed):
    rnn, x, h = nn.LSTM(4, 3), torch.randn(2, 5, 4).bfloat16(), torch.randn(1, 5, 3).bfloat16()
    bf16 = pack_sequence(x.unbind(1)) if packed else x
    with torch.autocast("cpu", torch.bfloat16):
        _, (found, _) = _outside_autocast(rnn, rnn.forward, bf16, hx=(h, h))
    torch.testing.assert_close(found, rnn(x.float(), (h.float(), h.float()))[1][0])
