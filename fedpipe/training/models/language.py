"""Language models, which predict the next token."""

from torch import Tensor, nn

from fedpipe.data.federation import DataSpec
from fedpipe.options import BelowOne, Count
from fedpipe.training.models.arguments import parse_model_arg
from fedpipe.training.models.text import build_embedding


class LstmLanguageModel(nn.Module):
    """Maps words `(time, batch)` to scores of the next token, `(time, batch, vocab)`.

    Pretrained vectors arrive as `(time, batch, embed_dim)`. Each window starts from a zero state.

    The loss is a mean over many tokens, so at a learning rate that suits the classifiers this model
    would hardly learn. As in `LearnedVectors`, the last layer's weights are therefore stored
    divided by GAIN, and its output is multiplied by GAIN.
    """

    GAIN = 8

    def __init__(self, words: nn.Module, lstm: nn.LSTM, vocab_size: int, dropout: float) -> None:
        super().__init__()
        self.words, self.lstm, self.dropout = words, lstm, nn.Dropout(dropout)
        self.scores = nn.Linear(lstm.hidden_size, vocab_size)
        for weights in self.scores.parameters():
            weights.detach().div_(self.GAIN)

    def forward(self, x: tuple[Tensor, Tensor]) -> Tensor:
        states, _ = self.lstm(self.dropout(self.words(x[0])))
        return self.GAIN * self.scores(self.dropout(states))


def lstm_lm(
    spec: DataSpec, hidden: int = 200, layers: int = 1, embed_dim: int = 200, dropout: float = 0
) -> nn.Module:
    words, width = build_embedding(spec, embed_dim, "language_model")
    dropout = parse_model_arg("dropout", BelowOne, dropout)
    layers = parse_model_arg("layers", Count, layers)
    between = dropout if layers > 1 else 0
    lstm = nn.LSTM(width, parse_model_arg("hidden", Count, hidden), layers, dropout=between)
    return LstmLanguageModel(words, lstm, spec.vocab_size, dropout)
