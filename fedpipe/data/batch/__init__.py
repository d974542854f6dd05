"""From row numbers to the tensors of a batch.

- gather: reads the rows of a batch, normalises images and looks up word vectors
- augment: random crops and flips
- noise: Gaussian feature noise
- rotate: turns each client's images by its angle
- padding: pads sequences of unequal length
- collate: splits a batch into samples and joins them again, for a plain DataLoader
- options: the keyword arguments that all loaders take
- access: `batch_get` and `batch_set`
"""
