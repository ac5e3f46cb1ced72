# Weights & Biases, which needs the `wandb` extra. It takes any argument of Lightning's
# `WandbLogger`.
wandb:
  _target_: lfmmi.training.loggers.WandbLogger
  save_dir: ${run_dir}/logs  # The folder for local files.
  project: lfmmi  # The project that the run is listed under.
  name: ${run_dir}  # The run's name.
  offline: false  # Log only to `save_dir`, to be uploaded later.
