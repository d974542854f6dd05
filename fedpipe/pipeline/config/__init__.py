"""Config in; datasets, splits, runs and their paths out."""
