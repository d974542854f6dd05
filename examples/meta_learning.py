"""MAML with clients as tasks: adapt on a support batch, and learn from the target batch.

    python examples/meta_learning.py results/trec/splits/iid_clients-20/seed-0.h5

The dataset must be labelled sentences without `vectors`. The last quarter of the clients is held
out for testing.
"""

import sys
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, embedding

import fedpipe

INNER_LR = 1.0


def logits(weights: Tensor, x: Any) -> Tensor:
    """Return logits `(batch, classes)` of a bag of words. `weights` is `(vocab, classes)`."""
    ids, lengths = x
    return embedding(ids, weights, padding_idx=0).sum(0) / lengths[:, None]


def adapt(weights: Tensor, support: Any) -> Tensor:
    """Return the weights after one differentiable SGD step on the support batch."""
    x, y = support
    loss = cross_entropy(logits(weights, x), y)
    return weights - INNER_LR * torch.autograd.grad(loss, weights, create_graph=True)[0]


def accuracy(weights: Tensor, episodes: list[Any]) -> float:
    correct = [logits(adapt(weights, support), x).argmax(1) == y for _, support, (x, y) in episodes]
    return torch.cat(correct).float().mean().item()


def main(split: str) -> None:
    fed = fedpipe.load(split)
    num_training = fed.num_clients * 3 // 4
    training = fed.episode_loader(tasks=4, support=8, target=16, clients=range(num_training))
    held_out = fed.episode_loader(
        support=8, target=64, clients=range(num_training, fed.num_clients)
    )
    episodes = [episode for tasks in held_out for episode in tasks]

    weights = torch.zeros(fed.spec.vocab_size, fed.spec.num_classes, requires_grad=True)
    optimizer = torch.optim.Adam([weights], 0.1)
    print(f"before: accuracy on new clients {accuracy(weights, episodes):.2f}")
    for _ in range(60):
        optimizer.zero_grad()
        for _, support, (x, y) in training.next():
            cross_entropy(logits(adapt(weights, support), x), y).backward()
        optimizer.step()
    print(f"after: accuracy on new clients {accuracy(weights, episodes):.2f}")


if __name__ == "__main__":
    main(sys.argv[1])
