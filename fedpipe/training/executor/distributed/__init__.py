"""Training on several ranks under torchrun.

- rendezvous.py: how the ranks find each other
- group.py: the process group and its collectives
- balance.py: grouping clients into stacks, and assigning the stacks to ranks
- reduce.py: summing named tensors over stacks and ranks
"""
