"""Run the job on standard input, and log to the file that the one argument names."""

import sys
from pathlib import Path

from fedpipe.pipeline.execute import execute_logged
from fedpipe.pipeline.job import Job

sys.exit(execute_logged(Job.from_json(sys.stdin.read()), Path(sys.argv[1])))
