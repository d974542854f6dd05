# Slurm, through snakemake-executor-plugin-slurm. A run's `resources` become its Slurm request,
# GPUs included (`--gpus`). Downloads and the report run on the submit host.
executor: slurm
jobs: 50
latency-wait: 60
keep-going: true

# squeue needs no accounting database. The default, sacct, waits for ever on a cluster without one.
slurm-status-command: squeue

default-resources:
  # Without `nodes: 1`, a job's GPUs and cores could be granted on several nodes.
  nodes: 1
  # slurm_account: my-project
  # slurm_partition: cpu

# Submit the four text rules as one job: each job starts Snakemake anew, which takes longer than
# one of these rules does on a small dataset.
groups: {tokenize: text, build_vocab: text, filter_vectors: text, embed: text}

# With `gpu_model`, a run whose `resources` do not set `gpus` requests one GPU per process.
# set-resources: {train: {slurm_partition: gpu, gpu_model: a100}}
