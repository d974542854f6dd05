# Any scheduler, through snakemake-executor-plugin-cluster-generic. The commands are Slurm's: for
# another scheduler, change the submit, status and cancel commands, and status.sh. Downloads and the
# report run on the submit host.
executor: cluster-generic
cluster-generic-submit-cmd: >-
  mkdir -p .snakemake/cluster && sbatch --parsable --output .snakemake/cluster/%j.log
  --nodes 1 --cpus-per-task {threads} --mem {resources.mem_mb} --time {resources.runtime}
  $([ {resources.gpu} = 0 ] || echo --gpus {resources.gpu})
# Without a status command, Snakemake waits for ever on a job that was cancelled or ran out of time.
cluster-generic-status-cmd: status.sh
cluster-generic-cancel-cmd: scancel
jobs: 50
latency-wait: 60
keep-going: true

default-resources: {gpu: 0}

# Submit the four text rules as one job: each job starts Snakemake anew, which takes longer than
# one of these rules does on a small dataset.
groups: {tokenize: text, build_vocab: text, filter_vectors: text, embed: text}
