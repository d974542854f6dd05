#!/bin/bash
# One run across several nodes. With fedpipe's environment active:
#   sbatch profiles/multi-node.sbatch --split SPLIT --out FOLDER [train.py's flags]
# FOLDER must be on a file system that all nodes share. A requeued job resumes the run, and so does
# the same command.
#SBATCH --job-name fedpipe
#SBATCH --nodes 2
#SBATCH --ntasks-per-node 1
#SBATCH --gpus-per-node 4
#SBATCH --cpus-per-task 16
#SBATCH --time 4:00:00
# Two minutes before the limit, the ranks save a checkpoint and leave.
#SBATCH --signal TERM@120
# After preemption or a node's failure, start again, and keep the log of the earlier start.
#SBATCH --requeue
#SBATCH --open-mode append
set -euo pipefail

# torchrun kills ranks that are still there this many seconds after a signal: by default 30. Keep it
# just under the warning above. It is a variable and not a flag, since torch 2.11 knows neither and
# would refuse the flag.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=110

# This script runs on the first node, where the ranks meet. Each start takes a port that is free
# there, so that it meets neither another job nor what is left of its own earlier start.
port=$(python -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])')

srun --cpus-per-task "$SLURM_CPUS_PER_TASK" python -m torch.distributed.run \
    --nnodes "$SLURM_JOB_NUM_NODES" \
    --nproc-per-node "${PROCESSES_PER_NODE:-gpu}" \
    --rdzv-backend c10d \
    --rdzv-id "$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}" \
    --rdzv-endpoint "$(hostname):$port" \
    --max-restarts 3 \
    -m fedpipe.train "$@"
