"""Train a batch of runs, in one process that imports torch and opens the data once."""

import sys

from fedpipe.pipeline.job_batches import supervisor

sys.exit(supervisor.main(__doc__))
