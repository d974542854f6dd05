"""Frozen encoders. Each distinct text or image is encoded once, and no text is padded.

base.py       `Encoder`, the interface
libraries.py  the encoders of sentence-transformers, transformers and timm
user.py       the user's own function
inputs.py     inputs.h5: a dataset's distinct inputs, cut into batches
shards.py     encoding some of those batches, and merging the shards into rows
"""
