# TensorBoard's event files.
tensorboard:
  _target_: lfmmi.training.loggers.TensorBoardLogger
  save_dir: ${run_dir}/logs  # The folder for the files.
