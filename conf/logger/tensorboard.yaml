tensorboard:
  _target_: lfmmi.training.TensorBoardLogger  # Lightning's, which also forgets a killed run's steps.
  save_dir: ${run_dir}/logs
