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
# Two minutes before the time limit, the ranks get a SIGTERM, save a checkpoint and exit.
#SBATCH --signal TERM@120
# After preemption or a node's failure, restart the job, and append to its earlier log.
#SBATCH --requeue
#SBATCH --open-mode append
set -euo pipefail

# torchrun kills ranks that are still running this many seconds after a signal (by default 30). Keep
# the value just under the 120 s of --signal above. It is set as an environment variable because torch
# 2.11, which has no such setting, ignores the variable but would refuse the flag.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=110

# This script runs on the first node, which hosts torchrun's rendezvous. Each start picks a free port
# there, so that the ranks reach neither another job nor processes left over from an earlier start.
port=$(python -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])')

srun --cpus-per-task "$SLURM_CPUS_PER_TASK" python -m torch.distributed.run \
    --nnodes "$SLURM_JOB_NUM_NODES" \
    --nproc-per-node "${PROCESSES_PER_NODE:-gpu}" \
    --rdzv-backend c10d \
    --rdzv-id "$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}" \
    --rdzv-endpoint "$(hostname):$port" \
    --max-restarts 3 \
    -m fedpipe.train "$@"
