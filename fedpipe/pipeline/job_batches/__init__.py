"""Batches of jobs: many splits or runs in one process, which is one job for Snakemake."""
