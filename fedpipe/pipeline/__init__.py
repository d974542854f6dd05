"""From a config to the files under `results`: what to build, what is stale, and running the jobs.

config/         Reading and checking a config, to the objects of checked_config.py
stages/         One file for each step of the chain, from download to report
planner.py      A config's jobs (job.py), with the names of their folders (folder_names.py)
staleness.py    Which outputs must be built, judged from what they record (origin.py)
execute.py      Running one job, with its log (logs.py)
job_batches/    Running many splits or training runs in one process
local.py        Building splits without Snakemake
snakemake/      What the Snakefile and its rules call
console/        Progress and summary of `fedpipe build`
commands/       `fedpipe init`, `build`, `status` and `clean`
"""
