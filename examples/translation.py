"""Translation batches under a token budget, and a few steps of a small encoder-decoder on them.

    python examples/translation.py results/multi30k/splits/iid_clients-4/seed-0.h5

The split's dataset must have `format: parallel` and no `vectors`.
"""

import sys

import torch
from torch import Tensor, nn

import fedpipe
from fedpipe.text import Vocab

HIDDEN_SIZE = 64


class Translator(nn.Module):
    def __init__(self, source_vocab_size: int, target_vocab_size: int) -> None:
        super().__init__()
        self.source = nn.Embedding(source_vocab_size, HIDDEN_SIZE)
        self.target = nn.Embedding(target_vocab_size, HIDDEN_SIZE)
        self.encoder, self.decoder = (
            nn.GRU(HIDDEN_SIZE, HIDDEN_SIZE),
            nn.GRU(HIDDEN_SIZE, HIDDEN_SIZE),
        )
        self.output = nn.Linear(HIDDEN_SIZE, target_vocab_size)

    def forward(self, source: Tensor, lengths: Tensor, target_prefix: Tensor) -> Tensor:
        """Map ids `(tokens, batch)` to next-token logits `(target tokens, batch, vocab)`."""
        _, state = self.encoder(nn.utils.rnn.pack_padded_sequence(self.source(source), lengths))
        return self.output(self.decoder(self.target(target_prefix), state)[0])


def main(split: str) -> None:
    fed = fedpipe.load(split)
    vocabs = [Vocab.load(fed.data.path, field) for field in (0, 1)]
    # Packing needs the longest source first.
    loader = fed.train_loader(max_tokens=800, bucket=True, longest_first=True)
    loader.set_clients([0], round=0)

    (sentences, lengths), _ = loader.next()
    for vocab, ids, sizes in zip(vocabs, sentences, lengths, strict=True):
        print(tuple(ids.shape), *(vocab.itos[token] for token in ids[: sizes[0], 0]))

    torch.manual_seed(0)
    model = Translator(*map(len, vocabs))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for step in range(31):
        ((source, target), (source_lengths, _)), _ = loader.next()
        logits = model(source, source_lengths, target[:-1])
        loss = nn.functional.cross_entropy(
            logits.flatten(0, 1), target[1:].flatten(), ignore_index=0
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step}: loss {loss.item():.2f}")


if __name__ == "__main__":
    main(sys.argv[1])
