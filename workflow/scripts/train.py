"""Train a batch of runs, in one process that imports torch and opens the data once."""

from fedpipe.pipeline.job_batches import supervisor

supervisor.main(__doc__)
