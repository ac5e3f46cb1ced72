# A CSV file of all metrics.
csv:
  _target_: lfmmi.training.loggers.CSVLogger
  save_dir: ${run_dir}/logs  # The folder for the file.
