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

run=${1:?give the folder of the run}
# Not SLURM_ARRAY_TASK_COUNT, so that `sbatch --array=2` repeats just that share.
shards=4

exec h5stitch merge --finished --delete-inputs --shard "$SLURM_ARRAY_TASK_ID/$shards" --json -- "$run" \
    >"h5stitch-$SLURM_JOB_ID.json"
