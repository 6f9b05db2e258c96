#!/bin/bash
# As slurm-epilogue.sh, with the sets shared among the tasks of a job array:
#
#     sbatch --dependency=afterany:$simulation slurm-array.sh RUN_DIR
#
#SBATCH --job-name=h5stitch
#SBATCH --array=0-3
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=4G
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

run=${1:?give the folder of the run}
# Not SLURM_ARRAY_TASK_COUNT, so that `sbatch --array=2` repeats just that share.
shards=4
# Named like the task's log, and anew after a requeue.
report=h5stitch-${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID${SLURM_RESTART_COUNT:+.$SLURM_RESTART_COUNT}.json

exec h5stitch merge --finished --delete-inputs --shard "$SLURM_ARRAY_TASK_ID/$shards" --json -- "$run" >"$report"
