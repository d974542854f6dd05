"""Formats in which the catalog's datasets are published.

- idx.py: MNIST and Fashion-MNIST.
- cifar.py: CIFAR-10 and CIFAR-100. pickles.py reads their Python batches safely.
- snli.py: SNLI.
- sent140.py: Sentiment140.
- shakespeare.py: LEAF's Shakespeare, as the Hub has it.
"""
