#!/bin/bash
# Merges a run and deletes its parts, once the simulation's job has ended in any way:
#
#     simulation=$(qsub simulate.sh)
#     qsub -W depend=afterany:$simulation -v RUN_DIR=run pbs-epilogue.sh
#
# If this job is rerun or runs out of time, the next one takes up what it left.
# Torque spells the select line `-l nodes=1:ppn=8,mem=4gb`.
#PBS -N h5stitch
#PBS -l select=1:ncpus=8:mem=4gb
#PBS -l walltime=01:00:00
#PBS -j oe
#PBS -r y

cd "${PBS_O_WORKDIR:?}" || exit 1

# Without control groups, PBS does not bind a job to the CPUs that it was given.
exec h5stitch merge --finished --delete-inputs --threads 8 --json -- "${RUN_DIR:?pass it with qsub -v}" \
    >"h5stitch-$PBS_JOBID.json"
