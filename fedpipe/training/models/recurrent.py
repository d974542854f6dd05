"""Bidirectional recurrent encoders with max pooling, after Conneau et al., arXiv:1705.02364."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from fedpipe.data.federation import DataSpec
from fedpipe.training.models.arguments import WIDTH, checked
from fedpipe.training.models.dense import dense_layers
from fedpipe.training.models.text import TextClassifier, head_width, word_vectors


class Recurrent(nn.Module):
    """The largest value of each state over a sentence's own length.

    torch's own kernels skip the padding, but can be neither stacked nor captured. `unrolled`
    computes the same from the same weights, with masks.
    """

    def __init__(self, rnn: nn.RNNBase) -> None:
        super().__init__()
        self.rnn = rnn
        self.unrolled = False

    def forward(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        lengths = lengths.clamp(min=1)  # an empty sentence is read as one word of padding
        if self.unrolled:
            inside = (torch.arange(len(vectors), device=lengths.device)[:, None] < lengths)[
                ..., None
            ]
            states = self._unroll(vectors, inside).masked_fill(~inside, -torch.inf)
        else:
            packed = pack_padded_sequence(vectors, lengths.cpu(), enforce_sorted=False)
            states, _ = pad_packed_sequence(self.rnn(packed)[0], padding_value=-torch.inf)
        return states.amax(0)

    def _unroll(self, vectors: Tensor, inside: Tensor) -> Tensor:
        """Both directions at once. The backward one meets the padding first, and stays 0 there."""

        def both(name: str) -> Tensor:
            return torch.stack([getattr(self.rnn, f"{name}_l0{way}") for way in ("", "_reverse")])

        words = torch.stack([vectors, vectors.flip(0)]).flatten(1, 2)
        inputs = words @ both("weight_ih").mT + (both("bias_ih") + both("bias_hh"))[:, None]
        # A zero input keeps a zero state at zero, in either kind of cell.
        inputs = inputs.unflatten(1, vectors.shape[:2]) * torch.stack([inside, inside.flip(0)])
        weights = both("weight_hh").mT
        states: list[Tensor] = []
        cell = inputs.new_zeros(())
        for gates in inputs.unbind(1):
            if states:
                gates = gates + states[-1] @ weights
            if isinstance(self.rnn, nn.LSTM):
                admit, keep, new, show = gates.chunk(4, dim=-1)
                cell = keep.sigmoid() * cell + admit.sigmoid() * new.tanh()
                states.append(show.sigmoid() * cell.tanh())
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
    words, width = word_vectors(spec, embed_dim)
    hidden = checked("hidden", WIDTH, hidden)
    encoder = Recurrent(kind(width, hidden, bidirectional=True))
    widths = [head_width(spec, 2 * hidden), 512, 512, spec.num_classes]
    return TextClassifier(words, encoder, dense_layers(widths, nn.Tanh, dropout))


birnn = partial(_recurrent, nn.RNN)
bilstm = partial(_recurrent, nn.LSTM)
