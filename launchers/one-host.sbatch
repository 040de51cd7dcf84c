#!/bin/bash
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --gpus-per-node=2
# usage: sbatch one-host.sbatch train.py [ARGUMENTS...]
exec launchcheck torchrun --standalone --nproc-per-node gpu "$@"
