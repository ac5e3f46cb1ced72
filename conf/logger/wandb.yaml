wandb:  # Needs lfmmi[wandb]. It takes any argument of Lightning's WandbLogger.
  _target_: lfmmi.training.loggers.WandbLogger
  save_dir: ${run_dir}/logs
  project: lfmmi
  name: ${run_dir}
  offline: false
