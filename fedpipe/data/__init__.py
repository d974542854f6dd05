"""Artifacts in, batches out: datasets, loaders and augmentation."""
