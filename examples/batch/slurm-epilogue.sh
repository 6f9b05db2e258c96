#!/bin/bash
# Merges a run and deletes its parts, once the simulation's job has ended in any way:
#
#     simulation=$(sbatch --parsable simulate.sh)
#     sbatch --dependency=afterany:$simulation slurm-epilogue.sh RUN_DIR
#
# If this job is requeued or runs out of time, the next one takes up what it left.
#SBATCH --job-name=h5stitch
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=4G
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

run=${1:?give the folder of the run}
# A requeued job keeps its id, and must not overwrite the report of what it has already deleted.
report=h5stitch-$SLURM_JOB_ID${SLURM_RESTART_COUNT:+.$SLURM_RESTART_COUNT}.json

# With exec, the job's exit code is that of the merge.
exec h5stitch merge --finished --delete-inputs --json -- "$run" >"$report"
