# With `-m`, each job is submitted to SLURM. It needs the `slurm` extra. Any other setting of
# Hydra's submitit launcher may be given, such as `hydra.launcher.partition`.
defaults:
  - submitit_slurm

nodes: 1  # How many machines each job gets.
tasks_per_node: 1  # One for each device. More than one task in all needs `trainer=ddp`.
gpus_per_node: ${.tasks_per_node}  # GPUs on each machine. `null` for a job on CPUs.
cpus_per_task: 8  # CPU cores for each task.
timeout_min: 1440  # The time limit, in minutes.
signal_delay_s: 120  # How many seconds before its time limit a job saves, and queues itself again.
max_num_timeout: 50  # How many times a job may queue itself again.
submitit_folder: ${hydra.sweep.dir}/%j  # The folder for SLURM's scripts and logs.
stderr_to_stdout: true  # Keep one log file for each task, instead of two.
setup:  # Shell commands that run before the job.
  # From SLURM 22.05 on, srun does not inherit the job's --cpus-per-task.
  - test -z "$SLURM_CPUS_PER_TASK" || export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"
  - export SLURM_KILL_BAD_EXIT=1  # Or the other ranks wait for one that has failed.
