# Slurm, through snakemake-executor-plugin-slurm. A run's `resources` become its request, GPUs
# included (`--gpus`). Downloads and the report stay on the submit host.
executor: slurm
jobs: 50
latency-wait: 60
keep-going: true

# Works with or without an accounting database; the default, sacct, waits for ever without one.
slurm-status-command: squeue

default-resources:
  # Without it, a job's GPUs and cores could be granted on several nodes.
  nodes: 1
  # slurm_account: my-project
  # slurm_partition: cpu

# Each submission starts Snakemake afresh, which takes longer than a small text stage does.
groups: {tokenize: text, build_vocab: text, filter_vectors: text, embed: text}

# With `gpu_model`, a run that names no `gpus` asks for one GPU for each of its processes.
# set-resources: {train: {slurm_partition: gpu, gpu_model: a100}}
