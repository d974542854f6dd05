"""Many splits or training runs in one process, which Snakemake schedules as one job.

pending.py     The jobs that a build has to run
grouping.py    Which of them share a process
batch.py       One such batch, and its files
supervisor.py  Running a batch
"""
