"""Run the batch that the first argument lists, on as many threads as the second gives."""

import sys
from pathlib import Path

from fedpipe.pipeline.job_batches.supervisor import run_batch

sys.exit(run_batch(Path(sys.argv[1]), int(sys.argv[2])))
