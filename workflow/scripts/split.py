"""Make a batch of splits, in one process that opens the data once."""

import sys

from fedpipe.pipeline.job_batches import supervisor

sys.exit(supervisor.main(__doc__))
