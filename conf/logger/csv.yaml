csv:
  _target_: lfmmi.training.loggers.CSVLogger
  save_dir: ${run_dir}/logs
