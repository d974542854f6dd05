#!/bin/sh
# Prints running, success or failed for a job, given the id that `sbatch --parsable` printed.
job=${1%%;*}

if ! state=$(squeue --noheader --states all --jobs "$job" --format %T 2>&1); then
    case $state in
        # Slurm's controller forgets a job some minutes after the job ends, so ask sacct.
        *"Invalid job id"*) state=$(sacct -nXP --jobs "$job" --format State 2>/dev/null) ;;
        # If the controller does not answer, the job may well be running still.
        *) state=RUNNING ;;
    esac
fi

case $state in
    COMPLETED) echo success ;;
    "" | BOOT_FAIL | CANCELLED* | DEADLINE | FAILED | NODE_FAIL | OUT_OF_MEMORY | PREEMPTED | TIMEOUT)
        echo failed ;;
    *) echo running ;;
esac
