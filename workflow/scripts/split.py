"""Make a batch of splits, in one process that opens the data once."""

from fedpipe.pipeline.job_batches import supervisor

supervisor.main(__doc__)
