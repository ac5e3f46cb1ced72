csv:
  _target_: lfmmi.training.CSVLogger  # Lightning's own would delete its file on resume.
  save_dir: ${run_dir}/logs
