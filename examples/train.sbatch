#!/bin/bash
# Trains on two nodes of four GPUs, and requeues itself until the run is finished:
#
#   sbatch examples/train.sbatch data=kaldi data.train=DIR run_dir=runs/mine
#
# Submit it from an environment in which `lfmmi` runs. Flags before the script's name replace these.
#SBATCH --job-name=lfmmi
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
# Two minutes before the time limit, the run saves and requeues the job.
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit lfmmi train trainer=ddp "$@"
