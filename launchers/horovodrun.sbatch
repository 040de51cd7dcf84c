#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --gpus-per-node=2
# usage: sbatch horovodrun.sbatch train.py [ARGUMENTS...]
# horovodrun needs ssh between the job's hosts.
hosts=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed "s/\$/:$SLURM_NTASKS_PER_NODE/" | paste -sd,)
exec launchcheck horovodrun -np $((SLURM_JOB_NUM_NODES * SLURM_NTASKS_PER_NODE)) -H "$hosts" python "$@"
