# Any scheduler, through snakemake-executor-plugin-cluster-generic. It is written for Slurm: for
# another, change these three commands and status.sh. Downloads and the report stay on the submit host.
executor: cluster-generic
cluster-generic-submit-cmd: >-
  mkdir -p .snakemake/cluster && sbatch --parsable --output .snakemake/cluster/%j.log
  --nodes 1 --cpus-per-task {threads} --mem {resources.mem_mb} --time {resources.runtime}
  $([ {resources.gpu} = 0 ] || echo --gpus {resources.gpu})
# Without it, Snakemake waits for ever on a job that was cancelled or ran out of time.
cluster-generic-status-cmd: status.sh
cluster-generic-cancel-cmd: scancel
jobs: 50
latency-wait: 60
keep-going: true

default-resources: {gpu: 0}

# Each submission starts Snakemake afresh, which takes longer than a small text stage does.
groups: {tokenize: text, build_vocab: text, filter_vectors: text, embed: text}
