# `-m hydra/launcher=slurm`: each job of a sweep becomes a SLURM job. It needs the `slurm` extra.
# Any other setting of Hydra's submitit launcher may be given, such as partition or account.
defaults:
  - submitit_slurm

nodes: 1
tasks_per_node: 1  # One a device. More than one task in all needs trainer=ddp.
gpus_per_node: ${.tasks_per_node}  # Null for a job on CPUs.
cpus_per_task: 8
timeout_min: 1440
signal_delay_s: 120  # How long before its time limit a job is told to save and requeue.
max_num_timeout: 50  # How often it may do so.
submitit_folder: ${hydra.sweep.dir}/%j
stderr_to_stdout: true
setup:
  # From SLURM 22.05 on, srun does not inherit the job's --cpus-per-task.
  - test -z "$SLURM_CPUS_PER_TASK" || export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"
  - export SLURM_KILL_BAD_EXIT=1  # Or the other ranks wait for one that has failed.
