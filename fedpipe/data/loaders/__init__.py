"""The loaders that a `Federation` returns."""
