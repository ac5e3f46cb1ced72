# MLflow, which needs the `mlflow` extra. It takes any argument of Lightning's `MLFlowLogger`.
mlflow:
  _target_: lfmmi.training.loggers.MLFlowLogger
  save_dir: ${run_dir}/logs  # The folder for local files.
  # The tracking server. `null` keeps `mlflow.db` in `save_dir`.
  tracking_uri: ${oc.env:MLFLOW_TRACKING_URI,null}
  experiment_name: lfmmi  # The experiment that the run is listed under.
  run_name: ${run_dir}  # The run's name.
