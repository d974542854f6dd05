"""Datasets and loaders that turn a split and its data.h5 into batches of tensors.

Each module imports only from those listed after it.

- lm_windows: a language model's text as fixed-length rows, for the trainer
- federation: `fedpipe.load` and `Federation`, the entry point
- find_split: finds a split file by its settings
- loaders/: the client, evaluation, centralised and episode loaders
- dataset: the torch Dataset behind `fed.train` and `fed.client(c)`
- batcher: joins the three folders below into the batches of a pass
- text/: batches of sentences, dialogues, characters and BPTT windows
- sampling/: which rows go into which batch
- batch/: from row numbers to tensors
- part_view: one part of data.h5, with a split's feature noise and rotation
- device: copies arrays to the CPU or a GPU
- arguments: checks of arguments that several loaders take

A *part* is `train`, `val` or `test`, and a *row* is one sample, known by its number in its part. A
*pass* is one epoch over some rows. A *slot* is one position in a batch, and its *draw* is 64 random
bits that decide its augmentation.
"""
