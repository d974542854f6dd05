"""Recurrent classifiers of text.

birnn and bilstm pool their states, after Conneau et al., arXiv:1705.02364. lstm takes its last.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from fedpipe.data.federation import DataSpec
from fedpipe.options import Count
from fedpipe.training.models.arguments import parse_model_arg
from fedpipe.training.models.dense import dense_layers
from fedpipe.training.models.text import TextClassifier, build_embedding, head_width


class RecurrentEncoder(nn.Module):
    """A bidirectional RNN whose states are max-pooled over each sentence's own length.

    It maps vectors `(time, batch, embed_dim)` and lengths `(batch,)` to `(batch, 2 * hidden)`.

    torch's RNN kernels skip the padding, but work neither under vmap nor in a CUDA graph. With
    `unrolled` set, a loop with masks computes the same result from the same weights.
    """

    def __init__(self, rnn: nn.RNNBase) -> None:
        super().__init__()
        self.rnn = rnn
        self.unrolled = False

    def prepare_for_vmap(self) -> None:
        self.unrolled = True

    def forward(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        lengths = lengths.clamp(min=1)  # an empty sentence is read as one word of padding
        if self.unrolled:
            mask = (torch.arange(len(vectors), device=lengths.device)[:, None] < lengths)[..., None]
            states = self._unroll(vectors, mask).masked_fill(~mask, -torch.inf)
        else:
            packed = pack_padded_sequence(vectors, lengths.cpu(), enforce_sorted=False)
            states, _ = pad_packed_sequence(self.rnn(packed)[0], padding_value=-torch.inf)
        return states.amax(0)

    def _unroll(self, vectors: Tensor, mask: Tensor) -> Tensor:
        """Return the states `(time, batch, 2 * hidden)`. `mask` is `(time, batch, 1)`.

        Both directions run at once. The backward direction meets the padding first, and its state
        stays zero there.
        """

        def both_directions(name: str) -> Tensor:
            return torch.stack([getattr(self.rnn, f"{name}_l0{end}") for end in ("", "_reverse")])

        words = torch.stack([vectors, vectors.flip(0)]).flatten(1, 2)
        inputs = words @ both_directions("weight_ih").mT
        inputs = inputs + (both_directions("bias_ih") + both_directions("bias_hh"))[:, None]
        # A zero input keeps a zero state at zero, in either kind of cell.
        inputs = inputs.unflatten(1, vectors.shape[:2]) * torch.stack([mask, mask.flip(0)])
        weights = both_directions("weight_hh").mT
        states: list[Tensor] = []
        cell = inputs.new_zeros(())
        for gates in inputs.unbind(1):
            if states:
                gates = gates + states[-1] @ weights
            if isinstance(self.rnn, nn.LSTM):
                i, f, g, o = gates.chunk(4, dim=-1)
                cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
                states.append(o.sigmoid() * cell.tanh())
            else:
                states.append(gates.tanh())
        forwards, backwards = torch.stack(states, dim=1).unbind()
        return torch.cat([forwards, backwards.flip(0)], dim=-1)


def _recurrent(
    kind: type[nn.RNN | nn.LSTM],
    spec: DataSpec,
    hidden: int = 256,
    embed_dim: int = 64,
    dropout: float = 0,
) -> nn.Module:
    words, width = build_embedding(spec, embed_dim)
    hidden = parse_model_arg("hidden", Count, hidden)
    encoder = RecurrentEncoder(kind(width, hidden, bidirectional=True))
    widths = [head_width(spec, 2 * hidden), 512, 512, spec.num_classes]
    return TextClassifier(words, encoder, dense_layers(widths, nn.Tanh, dropout))


class LastState(nn.Module):
    """Maps vectors `(time, batch, embed_dim)` to an LSTM's state after each text's last token.

    The states start small, and so at the usual learning rate the layer above would hardly learn
    without the GAIN.
    """

    GAIN = 4

    def __init__(self, rnn: nn.LSTM) -> None:
        super().__init__()
        self.rnn = rnn

    def forward(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        states, _ = self.rnn(vectors)
        last = (lengths.clamp(min=1) - 1)[None, :, None].expand(1, -1, states.shape[2])
        return self.GAIN * states.gather(0, last)[0]


def lstm(spec: DataSpec, hidden: int = 256, layers: int = 1, embed_dim: int = 64) -> nn.Module:
    """Return an LSTM that reads forwards. LEAF's for Shakespeare has `layers=2, embed_dim=8`."""
    words, width = build_embedding(spec, embed_dim)
    hidden = parse_model_arg("hidden", Count, hidden)
    encoder = LastState(nn.LSTM(width, hidden, parse_model_arg("layers", Count, layers)))
    return TextClassifier(words, encoder, [nn.Linear(head_width(spec, hidden), spec.num_classes)])


birnn = partial(_recurrent, nn.RNN)
bilstm = partial(_recurrent, nn.LSTM)
