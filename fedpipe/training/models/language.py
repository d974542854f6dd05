"""Models of the next token."""

from torch import Tensor, nn

from fedpipe.data.federation import DataSpec
from fedpipe.training.models.arguments import RATE, WIDTH, checked
from fedpipe.training.models.text import word_vectors


class LstmLanguageModel(nn.Module):
    """Words T×B in, and for each the scores of the next out: T×B×V. A window starts from zero.

    The loss is a mean over many tokens, so at a rate that suits the classifiers this would hardly
    learn. The last layer is stored at a fraction of its size, as `LearnedVectors` is.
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
    words, width = word_vectors(spec, embed_dim, "language_model")
    dropout, layers = checked("dropout", RATE, dropout), checked("layers", WIDTH, layers)
    between = dropout if layers > 1 else 0
    lstm = nn.LSTM(width, checked("hidden", WIDTH, hidden), layers, dropout=between)
    return LstmLanguageModel(words, lstm, spec.vocab_size, dropout)
